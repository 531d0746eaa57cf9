#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"

#include <fcntl.h>

namespace ipcx::test {
namespace {

constexpr size_t granule = 2 * mib;

unsigned long long access_at(CUdeviceptr address)
{
    const CUmemLocation location = device_access(0).location;
    unsigned long long flags = CU_MEM_ACCESS_FLAGS_PROT_MAX;
    EXPECT_CU_OK(cuMemGetAccess(&flags, &location, address));
    return flags;
}

void chunks_come_in_granules()
{
    const CUmemAllocationProp properties = chunk_properties(by_descriptor);
    size_t granularity = 0;
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_CU_OK(
        cuMemGetAllocationGranularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    EXPECT_EQ(granularity, granule);
    EXPECT_EQ(cuMemCreate(&handle, mib, &properties, 0), CUDA_ERROR_INVALID_VALUE);
}

void a_mapping_is_a_whole_chunk_and_starts_without_access()
{
    const CUmemAllocationProp properties = chunk_properties(not_shareable);
    const CUmemAccessDesc access = device_access(0);
    const LegacyBuffer other(kib);
    const size_t size = 2 * granule;
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemCreate(&handle, size, &properties, 0));
    REQUIRE_CU_OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    EXPECT_FALSE(is_known_pointer(address));
    EXPECT_EQ(cuMemSetAccess(address, size, &access, 1), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemMap(address, granule, granule, handle, 0), CUDA_ERROR_NOT_SUPPORTED);

    EXPECT_CU_OK(cuMemMap(address, size, 0, handle, 0));
    EXPECT_EQ(cuMemMap(address, size, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(access_at(address), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    EXPECT_EQ(cuMemcpyDtoD(other.address(), address, kib), CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(cuMemSetAccess(address, size, &access, 1));
    EXPECT_EQ(access_at(address), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

    int fd = -1;
    EXPECT_EQ(cuMemExportToShareableHandle(&fd, handle, by_descriptor, 0),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemAddressFree(address, size), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemUnmap(address, granule), CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(on_another_thread([&] { return cuMemUnmap(address, size); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuMemAddressFree(address, size); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuMemRelease(handle); }));
}

void a_mapping_gives_its_handle_back()
{
    const VmmBuffer buffer({granule, granule});
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp properties{};
    EXPECT_CU_OK(
        cuMemRetainAllocationHandle(&handle, static_cast<char*>(buffer.pointer()) + granule + 1));
    EXPECT_EQ(handle, buffer.chunks()[1].handle);
    EXPECT_CU_OK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    EXPECT_EQ(properties.requestedHandleTypes, by_descriptor);
    EXPECT_EQ(properties.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
    EXPECT_EQ(properties.location.id, 0);
    EXPECT_CU_OK(cuMemRelease(handle));
    EXPECT_EQ(cuMemRetainAllocationHandle(&handle, LegacyBuffer(granule).pointer()),
              CUDA_ERROR_INVALID_VALUE);
}

void a_replaced_chunk_has_a_new_id()
{
    VmmBuffer buffer({granule, granule, granule});
    const LegacyBuffer target(buffer.size());
    const CUdeviceptr middle = buffer.chunks()[1].address;
    const uint64_t id = pointer_attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, middle);
    buffer.unmap_chunk(1);
    EXPECT_FALSE(is_known_pointer(middle));
    EXPECT_EQ(cuMemcpyDtoD(target.address(), buffer.address(), buffer.size()),
              CUDA_ERROR_INVALID_VALUE);
    buffer.map_chunk(1);
    EXPECT_GT(pointer_attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, middle), id);
}

// Whether there is an IMEX channel depends on the host.
void fabric_handles_may_be_supported_yet_not_permitted()
{
    const CUmemAllocationProp properties = chunk_properties(by_fabric);
    CUmemGenericAllocationHandle handle = 0;
    const CUresult result = cuMemCreate(&handle, granule, &properties, 0);
    if (result == CUDA_SUCCESS) {
        EXPECT_CU_OK(cuMemRelease(handle));
    } else if (device_attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) != 0) {
        EXPECT_EQ(result, CUDA_ERROR_NOT_PERMITTED);
    }
}

void another_descriptor_is_refused()
{
    const Descriptor null(open("/dev/null", O_RDONLY | O_CLOEXEC));
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_NE(cuMemImportFromShareableHandle(&handle, as_shareable(null), by_descriptor),
              CUDA_SUCCESS);
}

// The owner has freed everything by the time that the importer begins.
void descriptors_alone_keep_chunks_alive(const Rank& rank)
{
    const Bytes data = random_bytes(3 * granule, 1);
    if (rank.index() == owner) {
        {
            const VmmBuffer buffer({granule, 2 * granule});
            buffer.write(data);
            for (const VmmBuffer::Chunk& chunk : buffer.chunks()) {
                rank.send_descriptor(importer, export_chunk(chunk.handle).get());
            }
        }
        rank.barrier();
        return;
    }
    rank.barrier();
    CUdeviceptr address = 0;
    REQUIRE_CU_OK(cuMemAddressReserve(&address, data.size(), 0, 0, 0));
    for (const auto& [offset, size] :
         {std::pair(size_t{0}, granule), std::pair(granule, 2 * granule)}) {
        const CUmemGenericAllocationHandle handle = import_chunk(rank.receive_descriptor(owner));
        EXPECT_CU_OK(cuMemMap(address + offset, size, 0, handle, 0));
        EXPECT_CU_OK(cuMemRelease(handle));
    }
    const CUmemAccessDesc access = device_access(0);
    EXPECT_CU_OK(cuMemSetAccess(address, data.size(), &access, 1));

    const LegacyBuffer target(data.size());
    EXPECT_CU_OK(cuMemcpyDtoD(target.address(), address, data.size()));
    EXPECT_TRUE(same_bytes(target.read(), data));
    EXPECT_CU_OK(cuMemUnmap(address, data.size()));
    EXPECT_CU_OK(cuMemAddressFree(address, data.size()));
}

TEST(Vmm, MapsChunksAndSharesThemByDescriptor)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        CHECK_FACT(descriptors_alone_keep_chunks_alive(rank));
        if (rank.index() == owner) {
            CHECK_FACT(chunks_come_in_granules());
            CHECK_FACT(a_mapping_gives_its_handle_back());
            CHECK_FACT(fabric_handles_may_be_supported_yet_not_permitted());
            CHECK_FACT(a_replaced_chunk_has_a_new_id());
        } else {
            CHECK_FACT(another_descriptor_is_refused());
            CHECK_FACT(a_mapping_is_a_whole_chunk_and_starts_without_access());
        }
    });
}

} // namespace
} // namespace ipcx::test
