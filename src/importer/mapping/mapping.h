// The interface that the mappings of legacy, VMM and pool memory have in common.
#pragma once

#include "cuda/context.h"

#include <memory>

namespace ipcx::importer {

// Where one local device finds a peer's memory.
struct DeviceMapping {
    uint64_t address = 0;
    // The context in which the memory was opened, if kernels of other contexts cannot use it.
    std::optional<cuda::Context> context;
};

// Lets a region open and close a peer's memory without knowing which kind of memory it is. A
// mapping owns the driver's objects of one import, and its destructor closes them. Only one thread
// at a time may use it.
class Mapping {
public:
    Mapping() = default;
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    virtual ~Mapping() = default;

    // Makes the memory accessible to the context's device. Throws if the driver refuses.
    virtual DeviceMapping open(const cuda::Context& context) = 0;

    // Closes one chunk of a VMM mapping. Other mappings have only one chunk, which their destructor
    // closes.
    virtual void close_chunk(size_t /*index*/) {}
};

} // namespace ipcx::importer
