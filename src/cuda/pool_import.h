// Imports a peer's memory pool, and the pointers to the allocations in that pool.
//
// The program and UCX's own cuda_ipc may import the same pools and pointers as ipcx, and the driver
// does not keep these imports apart:
// - A second import of a pool or a pointer returns the first import again.
// - The driver does not count the imports of a pointer, so one free ends them all.
// - The driver refuses to destroy an import of a pool while any of its pointers is imported.
//
// ipcx therefore counts the imports of the whole process in one table.
#pragma once

#include "cuda/context.h"

#include <atomic>

namespace ipcx::cuda {

// Makes a peer's pool available, so that its pointers can be imported. An ImportedPool owns one
// import of the pool. The constructor and `grant_access` throw if the driver refuses.
class ImportedPool {
public:
    explicit ImportedPool(const Shareable& shareable);
    ImportedPool(const ImportedPool&) = delete;
    ImportedPool& operator=(const ImportedPool&) = delete;
    ~ImportedPool();

    [[nodiscard]] CUmemoryPool get() const { return handle_; }

    // Lets `device` read and write the pool's memory. The access is never taken back, because the
    // program may have granted the same access.
    void grant_access(int device);

private:
    CUmemoryPool handle_ = nullptr;
    std::atomic<uint64_t> granted_devices_{0};
};

// Makes one allocation of a peer's pool accessible at `address()`. The ImportedPool must outlive
// the ImportedPointer, and a context must be current when the constructor runs.
class ImportedPointer {
public:
    ImportedPointer(const ImportedPool& pool, const Blob& export_data);
    ImportedPointer(const ImportedPointer&) = delete;
    ImportedPointer& operator=(const ImportedPointer&) = delete;
    ~ImportedPointer();

    [[nodiscard]] uint64_t address() const { return address_; }

private:
    // The context in which the destructor prefers to free the pointer. The import does not depend
    // on that context, and outlives it.
    std::optional<Context> context_;

    CUdeviceptr address_ = 0;
};

// The patches of cuMemPoolImportPointer and cuMemPoolDestroy divert the program's calls to these
// two functions, which keep the table of imports up to date.
CUresult import_for_program(CUdeviceptr* address, CUmemoryPool pool, CUmemPoolPtrExportData* data);
CUresult destroy_for_program(CUmemoryPool pool);

// Records that the program is freeing `address`. Returns true if the program's free must do
// nothing, because ipcx has imported the same pointer and will free it later.
bool take_over_free(uint64_t address) noexcept;

// Keeps a forked child's frees away from the table of imports, whose lock a thread of the parent
// may have held at the fork.
void forget_pool_imports_in_child() noexcept;

} // namespace ipcx::cuda
