// Imports of a peer's pool and its pointers. A second import gives the first again; the driver does
// not count those of a pointer, and destroys no import of a pool while any pointer is left. The
// program and UCX's own cuda_ipc may import the same, so one table counts for the whole process.
#pragma once

#include "cuda/context.h"

#include <atomic>

namespace ipcx::cuda {

// Owns one import of a pool. The constructor and `grant_access` throw if the driver refuses.
class ImportedPool {
public:
    explicit ImportedPool(const Shareable& shareable);
    ImportedPool(const ImportedPool&) = delete;
    ImportedPool& operator=(const ImportedPool&) = delete;
    ~ImportedPool();

    [[nodiscard]] CUmemoryPool get() const { return handle_; }

    // Never taken back, because the program may have given the same access.
    void grant_access(int device);

private:
    CUmemoryPool handle_ = nullptr;
    std::atomic<uint64_t> granted_devices_{0};
};

// The pool must outlive it. A context is current when it is made.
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

// The patches of cuMemPoolImportPointer and cuMemPoolDestroy divert the program's calls to these.
CUresult import_for_program(CUdeviceptr* address, CUmemoryPool pool, CUmemPoolPtrExportData* data);
CUresult destroy_for_program(CUmemoryPool pool);

// Whether the program's free of this address is to do nothing, because ipcx has the import too and
// frees it later.
bool take_over_free(uint64_t address) noexcept;

} // namespace ipcx::cuda
