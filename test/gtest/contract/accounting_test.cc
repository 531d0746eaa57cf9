// When device memory comes back. cuMemGetInfo counts every process on the device.
#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"

#include <cmath>

namespace ipcx::test {
namespace {

// Large enough to dwarf the driver's own allocations, a context included.
constexpr size_t unit = 2 * gib;

class Gauge {
public:
    testing::AssertionResult reads(long units) const
    {
        if (eventually([&] { return units_taken() == units; }, std::chrono::seconds(2))) {
            return testing::AssertionSuccess();
        }
        return testing::AssertionFailure() << units_taken() << " buffers are taken, not " << units;
    }

private:
    long units_taken() const
    {
        return std::lround(
            (static_cast<double>(free_) - static_cast<double>(free_device_memory())) / unit);
    }

    size_t free_ = free_device_memory();
};

// The baseline includes all ranks' contexts, and none of their buffers.
Gauge gauge_for_all(const Rank& rank)
{
    rank.barrier();
    if (free_device_memory() < 5 * unit) {
        skip_test("needs 10 GiB of free device memory");
    }
    const Gauge gauge;
    rank.barrier();
    return gauge;
}

struct Imports {
    explicit Imports(const Offer& offer)
        : legacy(open_legacy(offer.legacy)), chunk(import_chunk(offer.chunk)),
          vmm(map_chunk(chunk, unit)), pool(import_pool(offer.pool)),
          pooled(import_pointer(pool, offer.pointer))
    {
    }

    CUdeviceptr legacy;
    CUmemGenericAllocationHandle chunk;
    CUdeviceptr vmm;
    CUmemoryPool pool;
    CUdeviceptr pooled;
};

void close_one_by_one(const Imports& imports, Descriptor chunk, const Gauge& gauge)
{
    EXPECT_TRUE(gauge.reads(3));
    EXPECT_CU_OK(cuIpcCloseMemHandle(imports.legacy));
    EXPECT_TRUE(gauge.reads(2));

    EXPECT_CU_OK(cuMemRelease(imports.chunk));
    EXPECT_CU_OK(cuMemUnmap(imports.vmm, unit));
    EXPECT_TRUE(gauge.reads(2)) << "a descriptor holds its chunk";
    chunk = {};
    EXPECT_TRUE(gauge.reads(1));

    EXPECT_CU_OK(cuMemFree(imports.pooled));
    EXPECT_TRUE(gauge.reads(1)) << "an imported pool holds what it has imported";
    EXPECT_CU_OK(cuMemPoolDestroy(imports.pool));
    EXPECT_TRUE(gauge.reads(0));
}

void lend_and_free(const Rank& rank)
{
    {
        const Exports exports(rank, importer, unit);
        rank.barrier();
    }
    rank.barrier();
}

TEST(AccountingAlone, FreedMemoryStaysTakenUntilThePeerClosesOrDies)
{
    run_ranks(2, {.ranks = {{importer, {.ending = Ending::killed}}}}, [](Rank& rank) {
        const PrimaryContext context;
        const Gauge gauge = gauge_for_all(rank);
        if (rank.index() == owner) {
            CUdeviceptr address = 0;
            EXPECT_EQ(cuMemAlloc(&address, free_device_memory() + unit), CUDA_ERROR_OUT_OF_MEMORY);
            lend_and_free(rank);
            rank.barrier();
            lend_and_free(rank);
            EXPECT_TRUE(gauge.reads(3));
            rank.kill(importer);
            EXPECT_TRUE(gauge.reads(0));
            return;
        }
        Offer offer(rank, owner);
        const Imports imports(offer);
        offer.pool = {};
        rank.barrier();
        rank.barrier();
        close_one_by_one(imports, std::move(offer.chunk), gauge);
        rank.barrier();

        const Imports never_closed(Offer(rank, owner));
        rank.barrier();
        rank.barrier();
        Rank::wait_to_be_killed();
    });
}

TEST(AccountingAlone, MappingsOutliveTheirKilledOwner)
{
    run_ranks(2, {.ranks = {{owner, {.ending = Ending::killed}}}}, [](Rank& rank) {
        const PrimaryContext context;
        const Gauge gauge = gauge_for_all(rank);
        if (rank.index() == owner) {
            const LegacyBuffer never_opened(unit);
            const Exports exports(rank, importer, unit);
            rank.send(importer, legacy_handle(never_opened.address()));
            Rank::wait_to_be_killed();
        }
        Offer offer(rank, owner);
        const auto never_opened = rank.receive<CUipcMemHandle>(owner);
        const Imports imports(offer);
        offer.pool = {};
        rank.kill(owner);

        CUdeviceptr address = 0;
        EXPECT_EQ(open_legacy(&address, never_opened), CUDA_ERROR_INVALID_HANDLE);
        for (const CUdeviceptr mapping : {imports.legacy, imports.vmm, imports.pooled}) {
            EXPECT_TRUE(same_bytes(read_device(mapping, kib), Offer::first_bytes()));
        }
        close_one_by_one(imports, std::move(offer.chunk), gauge);
    });
}

} // namespace
} // namespace ipcx::test
