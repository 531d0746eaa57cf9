// Questions about an address.
#include "simcuda/api/entry.h"

using namespace simcuda;

namespace {

struct Extent {
    CUdeviceptr start = 0;
    size_t size = 0;
};

// The defaults are the answers for an address that the driver does not know.
struct Attributes {
    CUcontext context = nullptr;
    unsigned memory_type = 0;
    CUdeviceptr device_pointer = 0;
    CUdeviceptr host_pointer = 0;
    unsigned sync_memops = 0;
    uint64_t buffer_id = 0;
    unsigned is_managed = 0;
    int ordinal = CU_DEVICE_INVALID;
    unsigned is_legacy_ipc_capable = 0;
    Extent range;
    unsigned mapped = 0;
    uint64_t handle_types = 0;
    unsigned access = 0;
    CUmemoryPool pool = nullptr;
    Extent mapping;
    uint64_t block_id = 0;
};

Attributes attributes_of(const Region& region, CUdeviceptr address)
{
    const bool managed = region.kind == MemoryKind::managed;
    Attributes found;
    found.context = region.context != nullptr ? region.context->handle : nullptr;
    found.memory_type = region.is_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    found.device_pointer = address;
    found.host_pointer = region.is_host() || managed ? address : 0;
    found.sync_memops = region.sync_memops ? 1 : 0;
    found.buffer_id = region.buffer_id;
    found.is_managed = managed ? 1 : 0;
    found.ordinal =
        ordinal_of(region.device)
            .value_or(region.context != nullptr ? reported_ordinal(region.context->device) : 0);
    found.is_legacy_ipc_capable = region.kind == MemoryKind::legacy ? 1 : 0;
    found.range = {region.start, region.size};
    found.mapped = 1;
    found.access = top_context() != nullptr ? region.rights_of(top_context()) : 0;
    found.pool = region.pool ? region.pool->handle : nullptr;
    found.mapping = found.range;
    if (region.block) {
        // An import cannot be exported again.
        found.handle_types = region.block->created_here() ? region.block->info().handle_types : 0;
        found.mapping = {region.start - region.block_offset(), region.block->info().size};
        found.block_id = region.block->id().serial;
    }
    if (const AddressRange* reservation = region.chunk ? reservation_at(address) : nullptr) {
        found.range = {reservation->start(), reservation->size()};
    }
    return found;
}

void store(const Attributes& found, CUpointer_attribute attribute, void* data)
{
    require(data != nullptr);
    const auto put = [data](auto value) { *static_cast<decltype(value)*>(data) = value; };
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return put(found.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return put(found.memory_type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return put(found.device_pointer);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return put(found.host_pointer);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return put(found.sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return put(found.buffer_id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return put(found.is_managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return put(found.ordinal);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return put(found.is_legacy_ipc_capable);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return put(found.range.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return put(found.range.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return put(found.mapped);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return put(found.handle_types);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return put(0U);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return put(found.access);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return put(found.pool);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return put(found.mapping.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return put(found.mapping.start);
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return put(found.block_id);
    default:
        throw Failure(CUDA_ERROR_NOT_SUPPORTED);
    }
}

} // namespace

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        const Region* region = driver().memory.allocated_at(address);
        if (region == nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        const Attributes found = attributes_of(*region, address);
        require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || found.host_pointer != 0);
        store(found, attribute, data);
        return CUDA_SUCCESS;
    });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        require(count != 0 && attributes != nullptr && data != nullptr);
        const Region* region = driver().memory.allocated_at(address);
        const Attributes found = region != nullptr ? attributes_of(*region, address) : Attributes();
        for (unsigned i = 0; i < count; ++i) {
            store(found, attributes[i], data[i]);
        }
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        Region* region = driver().memory.allocated_at(address);
        if (region == nullptr || value == nullptr ||
            attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        require(!region->chunk, CUDA_ERROR_NOT_SUPPORTED);
        region->sync_memops = *static_cast<const unsigned*>(value) != 0;
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        current_context();
        const Region* region = driver().memory.allocated_at(address);
        if (region == nullptr) {
            return CUDA_ERROR_NOT_FOUND;
        }
        if (start != nullptr) {
            *start = region->start;
        }
        if (size != nullptr) {
            *size = region->size;
        }
        return CUDA_SUCCESS;
    });
}

// With no cuMemAdvise, managed memory never has a preferred location.
CUresult cuMemRangeGetAttribute(void* data, size_t data_size, CUmem_range_attribute attribute,
                                CUdeviceptr address, size_t size)
{
    return driver_call(__func__, [&] {
        const Region* region = driver().memory.allocated_at(address);
        require(region != nullptr && region->kind == MemoryKind::managed &&
                size <= region->end() - address);
        require(attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, CUDA_ERROR_NOT_SUPPORTED);
        require(data_size == sizeof(int));
        out(static_cast<int*>(data)) = CU_DEVICE_INVALID;
    });
}
