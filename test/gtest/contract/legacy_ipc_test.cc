#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"

namespace ipcx::test {
namespace {

// The owner's side of most facts: shares a new buffer until the importer is done with it.
void lend(const Rank& rank, size_t size, uint64_t seed)
{
    const LegacyBuffer buffer(size);
    buffer.write(random_bytes(size, seed));
    rank.send(importer, legacy_handle(buffer.address() + size / 2));
    rank.barrier();
}

void only_another_process_opens_a_handle_of_legacy_memory()
{
    const LegacyBuffer buffer(mib);
    CUdeviceptr address = 0;
    EXPECT_EQ(open_legacy(&address, legacy_handle(buffer.address())), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(open_legacy(&address, CUipcMemHandle{}), CUDA_ERROR_INVALID_VALUE);

    CUipcMemHandle handle{};
    EXPECT_EQ(cuIpcGetMemHandle(&handle, ManagedBuffer(mib).address()), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuIpcGetMemHandle(&handle, VmmBuffer({2 * mib}).address()), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuIpcGetMemHandle(&handle, PoolBuffer(mib, by_descriptor).address()),
              CUDA_ERROR_INVALID_VALUE);
}

void opens_are_counted(const Rank& rank)
{
    if (rank.index() == owner) {
        lend(rank, 4 * mib, 1);
        return;
    }
    auto handle = rank.receive<CUipcMemHandle>(owner);
    CUdeviceptr unused = 0;
    EXPECT_EQ(on_another_thread([&] { return open_legacy(&unused, handle); }),
              CUDA_ERROR_INVALID_CONTEXT);
    const CUdeviceptr address = open_legacy(handle);
    EXPECT_EQ(open_legacy(handle), address);
    EXPECT_EQ(pointer_attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address), 4 * mib);
    EXPECT_EQ(pointer_attribute(CU_POINTER_ATTRIBUTE_CONTEXT, address),
              reinterpret_cast<uint64_t>(current_context()));
    EXPECT_EQ(cuIpcGetMemHandle(&handle, address), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(on_another_thread([&] { return cuIpcCloseMemHandle(address); }),
              CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_CU_OK(cuIpcCloseMemHandle(address));
    EXPECT_TRUE(same_bytes(read_device(address, 4 * mib), random_bytes(4 * mib, 1)));
    EXPECT_CU_OK(cuIpcCloseMemHandle(address));
    EXPECT_EQ(cuIpcCloseMemHandle(address), CUDA_ERROR_INVALID_VALUE);
    rank.barrier();
}

void small_allocations_have_their_own_handles(const Rank& rank)
{
    if (rank.index() == owner) {
        const LegacyBuffer first(kib);
        const LegacyBuffer second(kib);
        rank.send(importer, legacy_handle(first.address()));
        rank.send(importer, legacy_handle(second.address()));
        rank.barrier();
        EXPECT_TRUE(same_bytes(first.read(), random_bytes(kib, 2)));
        EXPECT_TRUE(same_bytes(second.read(), random_bytes(kib, 3)));
        return;
    }
    const CUdeviceptr first = open_legacy(rank.receive<CUipcMemHandle>(owner));
    const CUdeviceptr second = open_legacy(rank.receive<CUipcMemHandle>(owner));
    write_device(first, random_bytes(kib, 2));
    EXPECT_CU_OK(cuIpcCloseMemHandle(first));
    write_device(second, random_bytes(kib, 3));
    EXPECT_CU_OK(cuIpcCloseMemHandle(second));
    rank.barrier();
}

void a_handle_dies_with_its_memory(const Rank& rank)
{
    if (rank.index() == owner) {
        const CUipcMemHandle handle = legacy_handle(LegacyBuffer(4 * mib).address());
        rank.send(importer, handle);
    } else {
        CUdeviceptr address = 0;
        EXPECT_EQ(open_legacy(&address, rank.receive<CUipcMemHandle>(owner)),
                  CUDA_ERROR_INVALID_VALUE);
    }
    rank.barrier();
}

void a_reused_address_opens_beside_the_old_mapping(const Rank& rank, size_t size)
{
    if (rank.index() == owner) {
        const LegacyBuffer keeps_the_small_block(kib);
        lend(rank, size, 4);
        lend(rank, size, 5);
        return;
    }
    const CUdeviceptr stale = open_legacy(rank.receive<CUipcMemHandle>(owner));
    rank.barrier();
    CUdeviceptr fresh = 0;
    EXPECT_CU_OK(open_legacy(&fresh, rank.receive<CUipcMemHandle>(owner)));
    if (size >= 2 * mib) {
        EXPECT_TRUE(same_bytes(read_device(stale, size), random_bytes(size, 4)));
    }
    EXPECT_CU_OK(cuIpcCloseMemHandle(stale));
    if (fresh != 0) {
        EXPECT_TRUE(same_bytes(read_device(fresh, size), random_bytes(size, 5)));
        EXPECT_CU_OK(cuIpcCloseMemHandle(fresh));
    }
    rank.barrier();
}

void one_context_of_a_device_opens_a_handle(const Rank& rank)
{
    if (rank.index() == owner) {
        lend(rank, 4 * mib, 6);
        return;
    }
    const auto handle = rank.receive<CUipcMemHandle>(owner);
    const CUdeviceptr address = open_legacy(handle);
    CUdeviceptr second = 0;
    {
        const OwnContext own;
        EXPECT_EQ(open_legacy(&second, handle), CUDA_ERROR_INVALID_HANDLE);
        EXPECT_CU_OK(cuIpcCloseMemHandle(address)) << "under a context that did not open it";
        EXPECT_CU_OK(open_legacy(&second, handle));
    }
    EXPECT_FALSE(is_known_pointer(second));
    rank.barrier();
}

TEST(LegacyIpc, SharesAnAllocationByHandle)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        opens_are_counted(rank);
        small_allocations_have_their_own_handles(rank);
        a_handle_dies_with_its_memory(rank);
        a_reused_address_opens_beside_the_old_mapping(rank, 4 * mib);
        a_reused_address_opens_beside_the_old_mapping(rank, kib);
        one_context_of_a_device_opens_a_handle(rank);
        if (rank.index() == owner) {
            only_another_process_opens_a_handle_of_legacy_memory();
        }
    });
}

} // namespace
} // namespace ipcx::test
