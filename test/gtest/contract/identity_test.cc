// How the driver tells pools and processes apart.
#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"

#include <sys/wait.h>
#include <unistd.h>

namespace ipcx::test {
namespace {

void offer_two_pools(const Rank& rank)
{
    const Pool first;
    const Pool second;
    const PoolBuffer in_first(mib, first.get());
    const PoolBuffer in_second(mib, second.get());
    CUmemPoolPtrExportData data{};
    EXPECT_EQ(cuMemPoolExportPointer(&data, in_first.address()), CUDA_ERROR_INVALID_VALUE)
        << "a pool is exported before its pointers";
    rank.send_descriptor(importer, export_pool(first.get()).get());
    export_pool(second.get());
    rank.send(importer, export_pointer(in_first.address()));
    rank.send(importer, export_pointer(in_second.address()));
    rank.barrier();
}

void import_one_pool_twice(const Rank& rank)
{
    const Descriptor descriptor = rank.receive_descriptor(owner);
    const auto own = rank.receive<CUmemPoolPtrExportData>(owner);
    auto foreign = rank.receive<CUmemPoolPtrExportData>(owner);
    CUmemoryPool pool = import_pool(descriptor);
    EXPECT_EQ(import_pool(descriptor), pool);

    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemPoolImportPointer(&address, pool, &foreign), CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU_OK(cuMemPoolDestroy(pool));
    address = import_pointer(pool, own);
    EXPECT_EQ(cuMemPoolDestroy(pool), CUDA_ERROR_INVALID_VALUE) << "while a pointer is imported";
    EXPECT_CU_OK(cuMemFree(address));
    EXPECT_CU_OK(cuMemPoolDestroy(pool));
    rank.barrier();
}

TEST(Identity, ImportsOfAPoolAreCountedAndTakeOnlyItsOwnPointers)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        rank.index() == owner ? offer_two_pools(rank) : import_one_pool_twice(rank);
    });
}

// Each rank has the same pid in its own namespace, and a child of one has another.
TEST(Identity, LegacyHandlesCrossPidNamespacesUnlessThePidsAreEqual)
{
    run_ranks(3, {.pid_namespaces = true}, [](Rank& rank) {
        if (rank.index() == owner) {
            const PrimaryContext context;
            const LegacyBuffer buffer(mib);
            buffer.write(random_bytes(mib, 1));
            for (const int other : {1, 2}) {
                rank.send(other, getpid());
                rank.send(other, legacy_handle(buffer.address()));
            }
            rank.barrier();
            return;
        }
        ASSERT_EQ(rank.receive<pid_t>(owner), getpid());
        const auto handle = rank.receive<CUipcMemHandle>(owner);
        CUdeviceptr address = 0;
        if (rank.index() == importer) {
            const PrimaryContext context;
            EXPECT_EQ(open_legacy(&address, handle), CUDA_ERROR_INVALID_CONTEXT);
        } else if (const pid_t child = fork(); child == 0) {
            const PrimaryContext context;
            const CUresult result = open_legacy(&address, handle);
            const bool right =
                result != CUDA_SUCCESS || read_device(address, mib) == random_bytes(mib, 1);
            _exit(right ? std::min<int>(result, 254) : 255);
        } else {
            int status = -1;
            waitpid(child, &status, 0);
            EXPECT_EQ(status, 0) << "the driver answered " << WEXITSTATUS(status);
        }
        rank.barrier();
    });
}

} // namespace
} // namespace ipcx::test
