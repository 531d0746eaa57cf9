// Legacy IPC handles, which share memory from cuMemAlloc and cudaMalloc.
#pragma once

#include "cuda/allocation.h"
#include "cuda/context.h"

namespace ipcx::cuda {

Blob export_legacy(const Allocation& allocation);

// Owns an opened handle. The constructor throws if the driver refuses. The destructor runs on any
// thread, and waits for the context's kernels.
class LegacyMapping {
public:
    LegacyMapping(const Context& context, const Blob& handle);
    LegacyMapping(const LegacyMapping&) = delete;
    LegacyMapping& operator=(const LegacyMapping&) = delete;

    // Waits for every running kernel of the context, and stalls its launches meanwhile.
    ~LegacyMapping();

    [[nodiscard]] uint64_t address() const { return address_; }

private:
    Context context_;
    CUdeviceptr address_ = 0;
};

} // namespace ipcx::cuda
