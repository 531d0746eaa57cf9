#include "tools/common/allocation.h"

#include "tools/common/device.h"

namespace ipcx::tools {

CUdeviceptr allocate_device(uint64_t size, Cleanup& cleanup)
{
    CUdeviceptr address = 0;
    IPCX_REQUIRE_CU(cuMemAlloc, &address, size);
    cleanup.add([address] { IPCX_ANY_CU(cuMemFree, address); });
    return address;
}

CUdeviceptr allocate_managed(uint64_t size, Cleanup& cleanup)
{
    CUdeviceptr address = 0;
    IPCX_REQUIRE_CU(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
    cleanup.add([address] { IPCX_ANY_CU(cuMemFree, address); });
    return address;
}

CUdeviceptr allocate_pinned(uint64_t size, Cleanup& cleanup)
{
    void* memory = nullptr;
    IPCX_REQUIRE_CU(cuMemHostAlloc, &memory, size, 0);
    cleanup.add([memory] { IPCX_ANY_CU(cuMemFreeHost, memory); });
    return reinterpret_cast<CUdeviceptr>(memory);
}

CUdeviceptr allocate_virtual(uint64_t size, uint64_t chunk_size, Export exported, Cleanup& cleanup,
                             Location location)
{
    if (device_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) {
        throw Unsupported("this GPU has no virtual memory management");
    }
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = exported == Export::none
                                          ? CU_MEM_HANDLE_TYPE_NONE
                                          : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    // CU_MEM_LOCATION_TYPE_HOST_NUMA, which cuda.h lacks before 12.2.
    constexpr auto host_numa = static_cast<CUmemLocationType>(3);
    const CUmemLocation device = {CU_MEM_LOCATION_TYPE_DEVICE, current_device()};
    properties.location = location == Location::host ? CUmemLocation{host_numa, 0} : device;
    size_t granularity = 0;
    IPCX_REQUIRE_CU(cuMemGetAllocationGranularity, &granularity, &properties,
                    CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    chunk_size = (chunk_size + granularity - 1) / granularity * granularity;
    const uint64_t reserved = (size + chunk_size - 1) / chunk_size * chunk_size;

    CUdeviceptr address = 0;
    IPCX_REQUIRE_CU(cuMemAddressReserve, &address, reserved, 0, 0, 0);
    cleanup.add([address, reserved] { IPCX_ANY_CU(cuMemAddressFree, address, reserved); });
    for (CUdeviceptr start = address; start < address + reserved; start += chunk_size) {
        CUmemGenericAllocationHandle chunk = 0;
        IPCX_REQUIRE_CU(cuMemCreate, &chunk, chunk_size, &properties, 0);
        cleanup.add([chunk] { IPCX_ANY_CU(cuMemRelease, chunk); });
        IPCX_REQUIRE_CU(cuMemMap, start, chunk_size, 0, chunk, 0);
        cleanup.add([start, chunk_size] { IPCX_ANY_CU(cuMemUnmap, start, chunk_size); });
    }
    const CUmemAccessDesc access = {device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    IPCX_REQUIRE_CU(cuMemSetAccess, address, reserved, &access, 1);
    return address;
}

CUdeviceptr allocate_from_pool(uint64_t size, Export exported, Cleanup& cleanup)
{
    if (device_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) {
        throw Unsupported("this GPU has no memory pools");
    }
    CUdeviceptr address = 0;
    if (exported == Export::by_descriptor) {
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, current_device()};
        CUmemoryPool pool = nullptr;
        IPCX_REQUIRE_CU(cuMemPoolCreate, &pool, &properties);
        cleanup.add([pool] { IPCX_ANY_CU(cuMemPoolDestroy, pool); });
        IPCX_REQUIRE_CU(cuMemAllocFromPoolAsync, &address, size, pool, nullptr);
    } else {
        IPCX_REQUIRE_CU(cuMemAllocAsync, &address, size, nullptr);
    }
    cleanup.add([address] {
        IPCX_ANY_CU(cuMemFreeAsync, address, nullptr);
        IPCX_ANY_CU(cuStreamSynchronize, nullptr);
    });
    IPCX_REQUIRE_CU(cuStreamSynchronize, nullptr);
    return address;
}

} // namespace ipcx::tools
