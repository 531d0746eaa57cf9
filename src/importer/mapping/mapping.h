// What the three kinds of shared memory have in common.
#pragma once

#include "cuda/context.h"

#include <memory>

namespace ipcx::importer {

// Where one local device finds a peer's memory.
struct DeviceMapping {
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

    virtual DeviceMapping open(const cuda::Context& context) = 0;

    // Only VMM mappings have more than one chunk.
    virtual void close_chunk(size_t /*index*/) {}
};

} // namespace ipcx::importer
