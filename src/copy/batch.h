// A run of ops that leaves together. Its ops run side by side, but for the serial ones, which
// follow one after another.
#pragma once

#include "copy/engine_selector.h"
#include "copy/op.h"
#include "util/ring.h"

namespace ipcx::copy {

inline constexpr uint32_t max_batch_ops = 1024;
inline constexpr uint64_t enough_batch_bytes = uint64_t{8} << 20;

struct Batch {
    uint64_t first = 0; // Indexes of ops.
    uint64_t end = 0;
    WorkerContext* context = nullptr;
    Route route{};
    uint32_t links = 0; // A bit for each link that its ops cross.
    BatchSize size;
    bool has_serial = false;

    // What it has to be ordered against. The sets are of Endpoint::bit.
    Footprint footprint;
    uint64_t endpoints = 0;
    uint64_t endpoints_with_flags = 0;
    bool has_fence = false;

    Engine engine = Engine::kernel;
    uint64_t seq = 0;        // On its stream.
    uint32_t kernel_seq = 0; // In its stream's cancel word.
    Time submitted;
};

// Takes the ops from `first` on that can leave together, and marks the serial ones. `hazards` has
// room for a batch, and is left holding this one.
Batch gather(Ring<Op>& ops, uint64_t first, Hazards& hazards);

// Whether `batch`, which `hazards` holds, may begin only once `earlier` has ended.
bool must_follow(const Batch& batch, Hazards& hazards, const Batch& earlier, const Ring<Op>& ops);

} // namespace ipcx::copy
