// What the three kinds of shared memory have in common.
#pragma once

#include "cuda/context.h"

#include <memory>

namespace ipcx::memory {

// Where one local device finds a peer's memory.
struct View {
    uint64_t address = 0;
    std::optional<cuda::Context> context; // If set, kernels of other contexts cannot use it.
};

// Owns the driver's side of one import; destroying it closes that. Used by one thread at a time.
class Mapping {
public:
    Mapping() = default;
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    virtual ~Mapping() = default;

    virtual View open(const cuda::Context& context) = 0;

    // Only VMM mappings have more than one piece.
    virtual void drop_piece(size_t /*piece*/) {}
};

} // namespace ipcx::memory
