// Legacy IPC handles (CUipcMemHandle), by which processes share memory from cuMemAlloc and
// cudaMalloc.
#pragma once

#include "cuda/allocation.h"
#include "cuda/context.h"

namespace ipcx::cuda {

// Returns the IPC handle of an allocation of this process. Throws if the driver refuses.
Blob export_legacy(const Allocation& allocation);

// Makes a peer's allocation accessible in one context, by opening its IPC handle. A LegacyMapping
// owns the opened handle. The constructor throws if the driver refuses.
class LegacyMapping {
public:
    LegacyMapping(const Context& context, const Blob& handle);
    LegacyMapping(const LegacyMapping&) = delete;
    LegacyMapping& operator=(const LegacyMapping&) = delete;

    // Closes the handle, on any thread. Closing waits for every running kernel of the context, and
    // stalls the context's launches meanwhile.
    ~LegacyMapping();

    [[nodiscard]] uint64_t address() const { return address_; }

private:
    Context context_;
    CUdeviceptr address_ = 0;
};

} // namespace ipcx::cuda
