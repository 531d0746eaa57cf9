// Virtual memory management. None of it needs a context or waits for work.
#include "simcuda/api/entry.h"
#include "simcuda/core/sharing.h"

#include <bit>

using namespace simcuda;

namespace {

CUmemGenericAllocationHandle add_reference(const std::shared_ptr<Chunk>& chunk)
{
    driver().chunks.emplace(chunk->handle, chunk);
    ++chunk->references;
    return chunk->handle;
}

CUmemGenericAllocationHandle add_chunk(std::shared_ptr<Block> block)
{
    const auto handle = reinterpret_cast<CUmemGenericAllocationHandle>(new_handle<void*>());
    return add_reference(std::make_shared<Chunk>(Chunk{handle, std::move(block)}));
}

std::shared_ptr<Chunk> chunk_at(CUmemGenericAllocationHandle handle)
{
    const auto found = driver().chunks.find(handle);
    require(found != driver().chunks.end());
    return found->second;
}

int device_for(const CUmemAllocationProp* properties)
{
    require(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    const int device = device_at(properties->location);
    require(driver().settings.with_vmm[device], CUDA_ERROR_NOT_SUPPORTED);
    return device;
}

// The range must consist of whole mappings, with no gap.
std::vector<Region*> mappings_in(CUdeviceptr start, size_t size)
{
    require(size != 0);
    std::vector<Region*> mappings;
    for (size_t covered = 0; covered < size; covered += mappings.back()->size) {
        Region* region = driver().memory.starting_at(start + covered);
        require(region != nullptr && region->chunk && region->size <= size - covered);
        mappings.push_back(region);
    }
    return mappings;
}

} // namespace

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/)
{
    return driver_call(__func__, [&] {
        device_for(properties);
        out(granularity) = granule;
    });
}

PATCHABLE_ENTRY(cuMemCreate, CUmemGenericAllocationHandle* handle, size_t size,
                const CUmemAllocationProp* properties, unsigned long long flags)
{
    return driver_call(__func__, [&] {
        const int device = device_for(properties);
        const auto types = static_cast<unsigned>(properties->requestedHandleTypes);
        require(handle != nullptr && size != 0 && size % granule == 0 && flags == 0);
        require_handle_types(device, types);
        *handle = add_chunk(driver().machine->allocate({size, device, BlockKind::chunk, types}));
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return driver_call(__func__, [&] {
        if (--chunk_at(handle)->references == 0) {
            driver().chunks.erase(handle);
        }
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address)
{
    return driver_call(__func__, [&] {
        const Region* region = driver().memory.containing(reinterpret_cast<CUdeviceptr>(address));
        if (handle == nullptr || region == nullptr || !region->chunk) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        *handle = add_reference(region->chunk);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle)
{
    return driver_call(__func__, [&] {
        const BlockInfo info = chunk_at(handle)->block->info();
        out(properties) = {};
        properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties->requestedHandleTypes =
            static_cast<CUmemAllocationHandleType>(info.handle_types);
        properties->location = {CU_MEM_LOCATION_TYPE_DEVICE, reported_ordinal(info.device)};
    });
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    return driver_call(__func__, [&] {
        require(flags == 0);
        export_block(*chunk_at(handle)->block, type, shareable);
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType type)
{
    return driver_call(__func__, [&] {
        require(handle != nullptr);
        require(driver().settings.with_vmm.any(), CUDA_ERROR_NOT_SUPPORTED);
        *handle = add_chunk(import_block(shareable, type, BlockKind::chunk));
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment,
                             CUdeviceptr preferred, unsigned long long flags)
{
    return driver_call(__func__, [&] {
        require(address != nullptr && size != 0 && size % granule == 0 && flags == 0);
        require(alignment == 0 || std::has_single_bit(alignment));
        auto range = std::make_unique<AddressRange>(driver().addresses, size, alignment, preferred);
        *address = range->start();
        driver().reservations.emplace(*address, std::move(range));
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    return driver_call(__func__, [&] {
        const AddressRange* range = reservation_at(address);
        require(range != nullptr && range->start() == address && range->size() == size);
        require(!driver().memory.overlaps(address, size));
        driver().reservations.erase(address);
    });
}

PATCHABLE_ENTRY(cuMemMap, CUdeviceptr address, size_t size, size_t offset,
                CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    return driver_call(__func__, [&] {
        const std::shared_ptr<Chunk> chunk = chunk_at(handle);
        const AddressRange* range = reservation_at(address);
        require(size != 0 && size % granule == 0 && address % granule == 0 && flags == 0);
        require(range != nullptr && size <= range->start() + range->size() - address);
        require(offset == 0 && size == chunk->block->info().size, CUDA_ERROR_NOT_SUPPORTED);
        require(!driver().memory.overlaps(address, size));

        Region region;
        region.kind = MemoryKind::vmm;
        region.start = address;
        region.size = size;
        region.device = chunk->block->info().device;
        region.bytes = {chunk->block, chunk->block->bytes()};
        region.block = chunk->block;
        region.chunk = chunk;
        driver().memory.add(std::move(region));
    });
}

PATCHABLE_ENTRY(cuMemUnmap, CUdeviceptr address, size_t size)
{
    return driver_call(__func__, [&] {
        for (const Region* mapping : mappings_in(address, size)) {
            driver().memory.remove(mapping->start);
        }
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* batch,
                        size_t count)
{
    return driver_call(__func__, [&] {
        require(batch != nullptr && count != 0);
        const std::vector<Region*> mappings = mappings_in(address, size);
        std::vector<Access> changed;
        changed.reserve(mappings.size());
        for (const Region* mapping : mappings) {
            changed.push_back(mapping->chunk_access.changed({batch, count}, mapping->device));
        }
        for (size_t i = 0; i < mappings.size(); ++i) {
            mappings[i]->chunk_access = changed[i];
        }
    });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location,
                        CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        const Region* region = driver().memory.containing(address);
        if (location == nullptr || region == nullptr || !region->chunk) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        out(flags) = region->chunk_access.of(device_at(*location));
        return CUDA_SUCCESS;
    });
}
