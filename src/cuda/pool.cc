#include "cuda/pool.h"

#include "cuda/shareable.h"

#include <bit>

namespace ipcx::cuda {

Shareable export_pool(CUmemoryPool pool, ShareableType type)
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

} // namespace ipcx::cuda
