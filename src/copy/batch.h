// Groups waiting ops into batches, and finds the batches that must keep their order.
#pragma once

#include "copy/engine_selector.h"
#include "copy/op.h"
#include "util/ring.h"

namespace ipcx::copy {

// A batch takes no more ops once it has reached either of these two sizes.
inline constexpr uint32_t max_batch_ops = 1024;
inline constexpr uint64_t enough_batch_bytes = uint64_t{8} << 20;

// Consecutive ops that are submitted together, so that they can share one launch. The ops of a
// batch run in parallel, except for its serial ops, each of which begins after the ops before it.
struct Batch {
    // The batch has the ops of OpList::ops from index `first` up to, but not including, `end`.
    uint64_t first = 0;
    uint64_t end = 0;
    WorkerContext* context = nullptr;
    Route route{};
    uint32_t links = 0; // Has a bit for the Route::link of each op.
    BatchSize size;
    bool has_serial = false;

    // The next four members decide which earlier batches the batch must follow.
    Footprint footprint;
    uint64_t endpoints = 0;            // The Endpoint::bit of each op.
    uint64_t endpoints_with_flags = 0; // The Endpoint::bit of each op that is a flag.
    bool has_fence = false;

    Engine engine = Engine::kernel;
    uint64_t seq = 0;        // The number that the batch has on its CompletionStream.
    uint32_t kernel_seq = 0; // The number that the batch has in its stream's kernel::CancelWord.
    Time submitted;
};

// Makes a batch of as many ops from `first` on as can be submitted together, and marks the serial
// ones. `hazards` must have room for a full batch, and holds this batch's accesses afterwards.
Batch gather(Ring<Op>& ops, uint64_t first, Hazards& hazards);

// Whether `batch` may begin only after `earlier` has ended. `hazards` holds the accesses of
// `batch`.
bool must_follow(const Batch& batch, Hazards& hazards, const Batch& earlier, const Ring<Op>& ops);

} // namespace ipcx::copy
