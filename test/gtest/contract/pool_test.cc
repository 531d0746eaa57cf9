#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"
#include "gtest/support/kernels.h"

namespace ipcx::test {
namespace {

cuuint64_t reserved_bytes(CUmemoryPool pool)
{
    cuuint64_t bytes = 0;
    EXPECT_CU_OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
}

void a_pool_without_a_handle_type_cannot_be_exported(CUmemoryPool pool)
{
    const PoolBuffer buffer(mib, pool);
    int fd = -1;
    CUmemFabricHandle fabric{};
    CUmemPoolPtrExportData data{};
    EXPECT_EQ(cuMemPoolExportToShareableHandle(&fd, pool, by_descriptor, 0),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemPoolExportToShareableHandle(&fabric, pool, by_fabric, 0),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemPoolExportPointer(&data, buffer.address()), CUDA_ERROR_INVALID_VALUE);
}

void an_ordinary_pool_keeps_memory_up_to_its_threshold()
{
    const Pool pool(not_shareable);
    {
        const PoolBuffer buffer(mib, pool.get());
        EXPECT_EQ(reserved_bytes(pool.get()), 32 * mib);
    }
    EXPECT_EQ(reserved_bytes(pool.get()), 0);

    cuuint64_t threshold = UINT64_MAX;
    EXPECT_CU_OK(cuMemPoolSetAttribute(pool.get(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    EXPECT_FALSE(is_known_pointer([&] { return PoolBuffer(mib, pool.get()).address(); }()));
    EXPECT_EQ(reserved_bytes(pool.get()), 32 * mib);
    EXPECT_CU_OK(cuMemPoolTrimTo(pool.get(), 0));
    EXPECT_EQ(reserved_bytes(pool.get()), 0);
}

void the_owning_device_always_has_access(CUmemoryPool pool)
{
    const CUmemAccessDesc none = device_access(0, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    const CUmemAccessDesc all = device_access(0);
    EXPECT_EQ(pool_access(pool, 0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    EXPECT_CU_OK(cuMemPoolSetAccess(pool, &all, 1));
    EXPECT_EQ(cuMemPoolSetAccess(pool, &none, 1), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(pool_access(pool, 0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

void play_owner(const Rank& rank)
{
    const Pool pool;
    rank.send_descriptor(importer, export_pool(pool.get()).get());
    CUdeviceptr first_address = 0;
    for (const uint64_t seed : {1, 2}) {
        const PoolBuffer buffer(mib, pool.get());
        first_address = first_address != 0 ? first_address : buffer.address();
        EXPECT_EQ(buffer.address(), first_address);
        buffer.write(random_bytes(mib, seed));
        rank.send(importer, export_pointer(buffer.address()));
        rank.barrier();
    }
    EXPECT_CU_OK(cuMemPoolTrimTo(pool.get(), 0));
    EXPECT_EQ(reserved_bytes(pool.get()), 0) << "a shareable pool shrinks too";

    CHECK_FACT(the_owning_device_always_has_access(pool.get()));
    CHECK_FACT(a_pool_without_a_handle_type_cannot_be_exported(default_pool()));
    CHECK_FACT(a_pool_without_a_handle_type_cannot_be_exported(Pool(not_shareable).get()));
    CHECK_FACT(an_ordinary_pool_keeps_memory_up_to_its_threshold());
    EXPECT_EQ(cuMemPoolDestroy(default_pool()), CUDA_ERROR_INVALID_VALUE);
}

void a_second_import_is_not_counted(CUmemoryPool pool, const CUmemPoolPtrExportData& data)
{
    const CUdeviceptr address = import_pointer(pool, data);
    const uint64_t id = pointer_attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
    EXPECT_EQ(import_pointer(pool, data), address);
    EXPECT_EQ(pointer_attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address), id);
    EXPECT_EQ(pointer_attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, address), 0);
    EXPECT_EQ(cuMemPoolDestroy(pool), CUDA_ERROR_INVALID_VALUE) << "while it has a pointer";
    EXPECT_EQ(pointer_attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address),
              reinterpret_cast<uint64_t>(pool));
    EXPECT_EQ(pointer_attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address), mib);
    EXPECT_CU_OK(cuMemFree(address));
    EXPECT_FALSE(is_known_pointer(address));
}

void play_importer(const Rank& rank)
{
    CUmemoryPool pool = import_pool(rank.receive_descriptor(owner));
    CHECK_FACT(the_owning_device_always_has_access(pool));
    CUdeviceptr allocated = 0;
    EXPECT_EQ(cuMemAllocFromPoolAsync(&allocated, mib, pool, nullptr), CUDA_ERROR_INVALID_VALUE);

    const auto first = rank.receive<CUmemPoolPtrExportData>(owner);
    CHECK_FACT(a_second_import_is_not_counted(pool, first));
    const CUdeviceptr stale = import_pointer(pool, first);
    EXPECT_TRUE(same_bytes(read_device(stale, mib), random_bytes(mib, 1)));
    rank.barrier();

    // The owner has freed the buffer and allocated its address again.
    const CUdeviceptr fresh = import_pointer(pool, rank.receive<CUmemPoolPtrExportData>(owner));
    EXPECT_EQ(fresh, stale);
    EXPECT_TRUE(same_bytes(read_device(fresh, mib), random_bytes(mib, 2)));
    EXPECT_CU_OK(on_another_thread([&] { return cuMemFree(fresh); }));
    EXPECT_CU_OK(on_another_thread([&] { return cuMemPoolDestroy(pool); }));
    rank.barrier();
}

TEST(Pools, ForgetAPointerOnceItsFreeIsQueued)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        WaitingKernel kernel;
        const Pool pool;
        CUdeviceptr address = 0;
        REQUIRE_CU_OK(cuMemAllocFromPoolAsync(&address, mib, pool.get(), kernel.stream()));
        kernel.start();
        EXPECT_TRUE(is_known_pointer(address));
        REQUIRE_CU_OK(cuMemFreeAsync(address, kernel.stream()));
        EXPECT_FALSE(is_known_pointer(address));
        EXPECT_TRUE(kernel.finish());
    });
}

// The owner's pool gives its memory back and gets other memory, while the importer still has a
// pointer into the first. Whether the driver keeps that import is not promised.
TEST(Pools, FreeAnImportThatTheyStillKnowAlsoAfterTheOwnersPoolHasShrunk)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        if (rank.index() == owner) {
            const Pool pool;
            rank.send_descriptor(importer, export_pool(pool.get()).get());
            for (const bool sends_first : {false, true}) {
                const PoolBuffer first(mib, pool.get());
                const PoolBuffer second(mib, pool.get());
                rank.send(importer, export_pointer((sends_first ? first : second).address()));
                rank.barrier();
            }
            return;
        }
        CUmemoryPool pool = import_pool(rank.receive_descriptor(owner));
        const CUdeviceptr stale = import_pointer(pool, rank.receive<CUmemPoolPtrExportData>(owner));
        rank.barrier();
        const CUdeviceptr fresh = import_pointer(pool, rank.receive<CUmemPoolPtrExportData>(owner));
        const bool is_kept = is_known_pointer(stale);
        std::cout << "the stale import is " << (is_kept ? "kept" : "dropped") << std::endl;
        EXPECT_EQ(cuMemFreeAsync(stale, nullptr),
                  is_kept ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
        EXPECT_CU_OK(cuMemFreeAsync(fresh, nullptr));
        EXPECT_CU_OK(cuStreamSynchronize(nullptr));
        EXPECT_CU_OK(cuMemPoolDestroy(pool));
        rank.barrier();
    });
}

TEST(Pools, SharePointersWithoutCountingThem)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        if (rank.index() == owner) {
            play_owner(rank);
        } else {
            play_importer(rank);
        }
    });
}

} // namespace
} // namespace ipcx::test
