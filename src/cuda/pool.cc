#include "cuda/pool.h"

#include "cuda/context.h"
#include "cuda/own_call.h"
#include "cuda/shareable.h"

#include <bit>

namespace ipcx::cuda {

Shareable export_pool(CUmemoryPool pool, HandleType type)
{
    return export_as(type, [&](void* handle) {
        return IPCX_CU(cuMemPoolExportToShareableHandle, handle, pool, driver_type(type), 0);
    });
}

Blob export_pool_pointer(const Allocation& allocation)
{
    CUmemPoolPtrExportData data{};
    if (!IPCX_CU(cuMemPoolExportPointer, &data, allocation.span.start)) {
        // The driver exports no pointer of a pool that has never been exported itself.
        export_pool(allocation.pool, allocation.handle_type);
        IPCX_CU(cuMemPoolExportPointer, &data, allocation.span.start).or_throw();
    }
    return std::bit_cast<Blob>(data);
}

ImportedPool::ImportedPool(const Shareable& shareable, int owning_device)
    : owning_device_(owning_device)
{
    const CaptureGuard capture;
    IPCX_CU(cuMemPoolImportFromShareableHandle, &handle_, import_argument(shareable),
            driver_type(shareable.type), 0)
        .or_throw();
}

ImportedPool::~ImportedPool()
{
    const CaptureGuard capture;
    // A recycled pool would keep this access. The driver rejects a call that names the owning
    // device, so `grant_access` has not recorded that one.
    for (uint64_t rest = granted_devices_; rest != 0; rest &= rest - 1) {
        const CUmemAccessDesc access = access_for(std::countr_zero(rest), false);
        IPCX_CU(cuMemPoolSetAccess, handle_, &access, 1).or_warn("a GPU's access to a peer's pool");
    }
    for (; imports_ != 0; --imports_) {
        IPCX_CU(cuMemPoolDestroy, handle_).or_warn("an import of a peer's pool");
    }
}

bool ImportedPool::absorb(ImportedPool& fresh) noexcept
{
    if (fresh.handle_ != handle_) {
        return false;
    }
    imports_ += std::exchange(fresh.imports_, 0);
    return true;
}

void ImportedPool::grant_access(int device)
{
    const uint64_t bit = uint64_t{1} << device;
    if ((granted_devices_ & bit) != 0) {
        return;
    }
    const CUmemAccessDesc access = access_for(device, true);
    IPCX_CU(cuMemPoolSetAccess, handle_, &access, 1).or_throw();
    if (device != owning_device_) {
        granted_devices_ |= bit;
    }
}

ImportedPointer::ImportedPointer(const ImportedPool& pool, const Blob& export_data)
{
    const CaptureGuard capture;
    auto data = std::bit_cast<CUmemPoolPtrExportData>(export_data);
    IPCX_CU(cuMemPoolImportPointer, &address_, pool.get(), &data).or_throw();
}

ImportedPointer::~ImportedPointer()
{
    // Needs no context, and waits for no kernel.
    const CaptureGuard capture;
    const OwnCall own;
    IPCX_CU(cuMemFree, address_).or_warn("an import of a peer's pool allocation");
}

} // namespace ipcx::cuda
