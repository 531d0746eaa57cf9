#include "gtest/contract/contract.h"

#include <thread>

namespace ipcx::test {

void check_fact(const char* name, const std::function<void()>& fact)
{
    SCOPED_TRACE(name);
    try {
        fact();
    } catch (const TestSkipped&) {
        throw;
    } catch (const LinkClosed&) {
        throw;
    } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
    }
}

CUresult on_another_thread(const std::function<CUresult()>& call)
{
    CUresult result = CUDA_ERROR_UNKNOWN;
    std::thread([&] { result = call(); }).join();
    return result;
}

uint64_t pointer_attribute(CUpointer_attribute attribute, CUdeviceptr address)
{
    uint64_t value = 0;
    EXPECT_CU_OK(cuPointerGetAttribute(&value, attribute, address)) << "attribute " << attribute;
    return value;
}

bool is_known_pointer(CUdeviceptr address)
{
    uint64_t id = 0;
    return cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) == CUDA_SUCCESS;
}

CUipcMemHandle legacy_handle(CUdeviceptr address)
{
    CUipcMemHandle handle{};
    REQUIRE_CU_OK(cuIpcGetMemHandle(&handle, address));
    return handle;
}

CUresult open_legacy(CUdeviceptr* address, const CUipcMemHandle& handle)
{
    return cuIpcOpenMemHandle(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUdeviceptr open_legacy(const CUipcMemHandle& handle)
{
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(open_legacy(&address, handle));
    return address;
}

Descriptor export_chunk(CUmemGenericAllocationHandle handle)
{
    int fd = -1;
    REQUIRE_CU_OK(cuMemExportToShareableHandle(&fd, handle, by_descriptor, 0));
    return Descriptor(fd);
}

CUmemGenericAllocationHandle import_chunk(const Descriptor& descriptor)
{
    CUmemGenericAllocationHandle handle = 0;
    REQUIRE_CU_OK(cuMemImportFromShareableHandle(&handle, as_shareable(descriptor), by_descriptor));
    return handle;
}

CUdeviceptr map_chunk(CUmemGenericAllocationHandle handle, size_t size)
{
    const CUmemAccessDesc access = device_access(current_device());
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    REQUIRE_CU_OK(cuMemMap(address, size, 0, handle, 0));
    REQUIRE_CU_OK(cuMemSetAccess(address, size, &access, 1));
    return address;
}

Descriptor export_pool(CUmemoryPool pool)
{
    int fd = -1;
    REQUIRE_CU_OK(cuMemPoolExportToShareableHandle(&fd, pool, by_descriptor, 0));
    return Descriptor(fd);
}

CUmemoryPool import_pool(const Descriptor& descriptor)
{
    CUmemoryPool pool = nullptr;
    REQUIRE_CU_OK(
        cuMemPoolImportFromShareableHandle(&pool, as_shareable(descriptor), by_descriptor, 0));
    return pool;
}

CUmemPoolPtrExportData export_pointer(CUdeviceptr address)
{
    CUmemPoolPtrExportData data{};
    REQUIRE_CU_OK(cuMemPoolExportPointer(&data, address));
    return data;
}

CUdeviceptr import_pointer(CUmemoryPool pool, CUmemPoolPtrExportData data)
{
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemPoolImportPointer(&address, pool, &data));
    return address;
}

CUmemAccess_flags pool_access(CUmemoryPool pool, CUdevice device)
{
    CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_MAX;
    EXPECT_CU_OK(cuMemPoolGetAccess(&flags, pool, &location));
    return flags;
}

Exports::Exports(const Rank& rank, int importer, size_t size)
    : legacy(size), vmm({size}), pooled(size, pool.get())
{
    legacy.write(Offer::first_bytes());
    vmm.write(Offer::first_bytes());
    pooled.write(Offer::first_bytes());
    rank.send(importer, legacy_handle(legacy.address()));
    rank.send_descriptor(importer, export_chunk(vmm.chunks()[0].handle).get());
    rank.send_descriptor(importer, export_pool(pool.get()).get());
    rank.send(importer, export_pointer(pooled.address()));
}

Offer::Offer(const Rank& rank, int owner)
    : legacy(rank.receive<CUipcMemHandle>(owner)), chunk(rank.receive_descriptor(owner)),
      pool(rank.receive_descriptor(owner)), pointer(rank.receive<CUmemPoolPtrExportData>(owner))
{
}

} // namespace ipcx::test
