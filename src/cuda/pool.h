// Memory pools, which are shared once, and their allocations, which are shared one by one.
#pragma once

#include "cuda/allocation.h"
#include "cuda/context.h"

#include <atomic>

namespace ipcx::cuda {

Shareable export_pool(CUmemoryPool pool, HandleType type);
Blob export_pool_pointer(const Allocation& allocation);

// A second import of a pool or a pointer returns the first again, and for a pointer it is not
// counted. Callers keep one owner for each.
class ImportedPool {
public:
    // `owning_device` is `no_device` if this process does not see it.
    ImportedPool(const Shareable& shareable, int owning_device);
    ImportedPool(const ImportedPool&) = delete;
    ImportedPool& operator=(const ImportedPool&) = delete;
    ~ImportedPool();

    // Takes over `fresh` if it turns out to be this same pool.
    bool absorb(ImportedPool& fresh) noexcept;

    [[nodiscard]] CUmemoryPool get() const { return handle_; }

    void grant_access(int device);

private:
    CUmemoryPool handle_ = nullptr;
    unsigned imports_ = 1;
    int owning_device_;
    std::atomic<uint64_t> granted_devices_{0};
};

// The pool must outlive it.
class ImportedPointer {
public:
    ImportedPointer(const ImportedPool& pool, const Blob& export_data);
    ImportedPointer(const ImportedPointer&) = delete;
    ImportedPointer& operator=(const ImportedPointer&) = delete;
    ~ImportedPointer();

    [[nodiscard]] uint64_t address() const { return address_; }

private:
    std::optional<Context> context_; // Only for the free; the import outlives it.
    CUdeviceptr address_ = 0;
};

} // namespace ipcx::cuda
