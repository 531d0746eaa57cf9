#include "simcuda/api/entry.h"

#include <cstdio>

using namespace simcuda;

namespace {

// Far from the buses of the host's real devices, whose topology UCX would otherwise read.
constexpr int pci_domain = 0x51;

int pci_bus(int device)
{
    return device + 1;
}

int attribute_of(int device, CUdevice_attribute attribute)
{
    const Settings& settings = driver().settings;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return sm_count;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return threads_per_sm;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return max_threads_per_block;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
        return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
        return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
        return 5120;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        return 3;
#if CUDA_VERSION >= 12030
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        return settings.has_mps ? 1 : 0;
#endif
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
        return pci_domain;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return pci_bus(device);
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
        return 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED: // Even with no IMEX channel.
        return settings.with_vmm[device] ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        return settings.with_pools[device] ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
        return settings.with_pools[device]
                   ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC
                   : 0;
    default:
        require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
        return 0;
    }
}

} // namespace

CUresult cuDeviceGetCount(int* count)
{
    return driver_call(__func__,
                       [&] { out(count) = static_cast<int>(driver().settings.visible.size()); });
}

CUresult cuDeviceGet(CUdevice* handle, int ordinal)
{
    return driver_call(__func__, [&] {
        device_of(ordinal);
        out(handle) = ordinal;
    });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice ordinal)
{
    return driver_call(__func__, [&] {
        require(name != nullptr && length > 0);
        device_of(ordinal);
        std::snprintf(name, length, "%s", "simcuda");
    });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice ordinal)
{
    return driver_call(__func__, [&] {
        require(id != nullptr && length > 0);
        std::snprintf(id, length, "%04X:%02X:00.0", pci_domain, pci_bus(device_of(ordinal)));
    });
}

// Before CUDA 13, cuda.h has no macro for this version.
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice ordinal)
{
    return driver_call(__func__, [&] { out(uuid) = driver().settings.uuid(device_of(ordinal)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice ordinal)
{
    return driver_call(__func__, [&] {
        device_of(ordinal);
        out(bytes) = driver().settings.device_memory;
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal)
{
    return driver_call(__func__, [&] { out(value) = attribute_of(device_of(ordinal), attribute); });
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice ordinal, CUdevice peer_ordinal)
{
    return driver_call(__func__, [&] {
        const int device = device_of(ordinal);
        const int peer = device_of(peer_ordinal);
        out(can_access) = device != peer && driver().settings.can_reach(device, peer) ? 1 : 0;
    });
}
