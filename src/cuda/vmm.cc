#include "cuda/vmm.h"

#include "cuda/own_call.h"
#include "cuda/shareable.h"

namespace ipcx::cuda {

Shareable export_chunk(uint64_t address, ShareableType type)
{
    const ChunkHandle chunk(address);
    return export_as(type, [&](void* handle) {
        return IPCX_CU(cuMemExportToShareableHandle, handle, chunk.get(), driver_type(type), 0);
    });
}

ChunkHandle::ChunkHandle(const Shareable& shareable)
{
    IPCX_CU(cuMemImportFromShareableHandle, &handle_, import_argument(shareable),
            driver_type(shareable.type))
        .or_throw();
}

ChunkHandle::ChunkHandle(uint64_t mapped_address)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    IPCX_CU(cuMemRetainAllocationHandle, &handle_, reinterpret_cast<void*>(mapped_address))
        .or_throw();
}

ChunkHandle::ChunkHandle(int device, uint64_t length)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = driver_type(ShareableType::descriptor);
    properties.location = access_for(device).location;
    IPCX_CU(cuMemCreate, &handle_, length, &properties, 0).or_throw();
}

ChunkHandle::~ChunkHandle()
{
    IPCX_CU(cuMemRelease, handle_).or_warn("a hold on a VMM chunk");
}

Reservation::Reservation(uint64_t length)
{
    CUdeviceptr address = 0;
    IPCX_CU(cuMemAddressReserve, &address, length, 0, 0, 0).or_throw();
    span_ = {address, length};
}

Reservation::~Reservation()
{
    // Freed with a chunk still in it, the range could be handed out again over that chunk.
    if (!unmap_failed_) {
        IPCX_CU(cuMemAddressFree, span_.start, span_.length).or_warn("a range of GPU addresses");
    }
}

ChunkMapping::ChunkMapping(Reservation& reservation, Span place, const ChunkHandle& chunk)
    : reservation_(reservation), place_(place)
{
    const OwnCall own;
    IPCX_CU(cuMemMap, place.start, place.length, 0, chunk.get(), 0).or_throw();
}

ChunkMapping::~ChunkMapping()
{
    const OwnCall own;
    if (!IPCX_CU(cuMemUnmap, place_.start, place_.length)
             .or_warn("a mapping of a VMM chunk and its range of GPU addresses")) {
        reservation_.unmap_failed_ = true;
    }
}

void grant_access(Span mapped, int device)
{
    const CUmemAccessDesc access = access_for(device);
    IPCX_CU(cuMemSetAccess, mapped.start, mapped.length, &access, 1).or_throw();
}

} // namespace ipcx::cuda
