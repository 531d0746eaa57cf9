#include "gtest/contract/contract.h"

#include <thread>

namespace ipcx::test {
namespace {

CUresult count_devices()
{
    int count = 0;
    return cuDeviceGetCount(&count);
}

class SimulatorControl : public testing::Test {
protected:
    void SetUp() override { SKIP_UNLESS_SIMCUDA(); }

    static RunResult run(const std::function<void()>& body, const Environment& environment = {})
    {
        return run_ranks(1, {.environment = environment}, [&](Rank&) {
            const PrimaryContext context;
            body();
        });
    }
};

TEST_F(SimulatorControl, FailsTheNthCallOnceAndWithNoEffect)
{
    run([] {
        CUdeviceptr address = 0;
        simulator::inject({.call = "cuMemAlloc_v2", .result = CUDA_ERROR_OUT_OF_MEMORY, .nth = 2});
        EXPECT_CU_OK(cuMemAlloc(&address, kib));
        EXPECT_CU_OK(count_devices());
        EXPECT_EQ(simulator::fired_faults().count, 0);
        EXPECT_EQ(cuMemAlloc(&address, kib), CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_CU_OK(cuMemAlloc(&address, kib));
        EXPECT_EQ(simulator::fired_faults().count, 1);
        EXPECT_STREQ(simulator::fired_faults().last_call, "cuMemAlloc");
        EXPECT_EQ(simulator::call_count("cuMemAlloc"), 3);
        EXPECT_EQ(simulator::resources().device_bytes, 2 * kib);
    });
}

TEST_F(SimulatorControl, FailsEveryCallOfOneThreadUntilCleared)
{
    run([] {
        simulator::inject({.always = true, .this_thread = true});
        EXPECT_CU_OK(on_another_thread(count_devices));
        EXPECT_EQ(count_devices(), CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
        simulator::clear_faults();
        EXPECT_CU_OK(count_devices());
    });
}

TEST_F(SimulatorControl, TakesFaultsFromTheEnvironment)
{
    const auto body = [] {
        EXPECT_CU_OK(count_devices());
        EXPECT_EQ(count_devices(), CUDA_ERROR_TIMEOUT);
        EXPECT_CU_OK(count_devices());
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
    };
    run(body, {{"SIMCUDA_FAULTS",
                "cuDeviceGetCount:CUDA_ERROR_TIMEOUT:2,cuCtxSynchronize:CUDA_ERROR_UNKNOWN"}});
}

TEST_F(SimulatorControl, FailsWorkWhenItsTurnComes)
{
    run([] {
        const PinnedBuffer host(2);
        const Stream stream;
        simulator::fail_work(2, CUDA_ERROR_ECC_UNCORRECTABLE);
        {
            const simulator::PausedStreams paused;
            EXPECT_CU_OK(cuMemsetD8Async(host.address(), 1, 1, stream.get()));
            EXPECT_CU_OK(cuMemsetD8Async(host.address() + 1, 1, 1, stream.get()));
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
            EXPECT_EQ(cuStreamQuery(stream.get()), CUDA_ERROR_NOT_READY);
        }
        EXPECT_EQ(cuStreamSynchronize(stream.get()), CUDA_ERROR_ECC_UNCORRECTABLE);
        EXPECT_TRUE(same_bytes({static_cast<uint8_t*>(host.pointer()), 2}, Bytes{1, 0}));
    });
}

TEST_F(SimulatorControl, RunsHooksAroundACallWithNoLockHeld)
{
    run([] {
        std::vector<size_t> seen;
        const auto look = [&](const char* call) {
            EXPECT_STREQ(call, "cuMemAlloc");
            EXPECT_FALSE(simulator::inside_driver());
            EXPECT_CU_OK(on_another_thread(count_devices));
            seen.push_back(simulator::resources().device_bytes);
        };
        {
            const simulator::ScopedHook before("cuMemAlloc", simcuda::Moment::before, look);
            const simulator::ScopedHook after("cuMemAlloc", simcuda::Moment::after, look);
            const LegacyBuffer watched(kib);
        }
        const LegacyBuffer unwatched(kib);
        EXPECT_EQ(seen, (std::vector<size_t>{0, kib}));
    });
}

TEST_F(SimulatorControl, FaultsACopyWhoseMemoryIsUnmappedBeforeItRuns)
{
    run([] {
        VmmBuffer buffer({2 * mib, 2 * mib});
        {
            const simulator::PausedStreams paused;
            EXPECT_CU_OK(cuMemcpyDtoD(buffer.address(), buffer.address() + 2 * mib, kib));
            buffer.unmap_chunk(1);
        }
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

TEST_F(SimulatorControl, SaysWhenAStaleHandleIsUsed)
{
    const RunResult result = run([] {
        CUstream destroyed = Stream().get();
        EXPECT_EQ(cuStreamQuery(destroyed), CUDA_ERROR_INVALID_HANDLE);
    });
    EXPECT_TRUE(result.output[0].starts_with("simcuda: use of a stream that is destroyed"));
}

TEST_F(SimulatorControl, ReportsLiveResources)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        const simcuda::Resources idle{.active_contexts = 1, .primary_retains = {1}};
        EXPECT_EQ(simulator::resources(), idle);
        const Exports exports(rank, rank.other());
        const Offer offer(rank, rank.other());
        const WaitingKernel kernel;
        const ManagedBuffer managed(kib);
        open_legacy(offer.legacy);
        map_chunk(import_chunk(offer.chunk), 2 * mib);
        import_pointer(import_pool(offer.pool), offer.pointer);
        const simcuda::Resources busy{
            .ipc_handles = 1,
            .vmm_reservations = 2,
            .vmm_reserved_bytes = 4 * mib,
            .vmm_mappings = 2,
            .vmm_handles = 2,
            .created_pools = 1,
            .imported_pools = 1,
            .imported_pointers = 1,
            .streams = 1,
            .modules = 1,
            .pinned_bytes = 8,
            .device_bytes = 6 * mib,
            .managed_bytes = kib,
            .active_contexts = 1,
            .primary_retains = {1},
        };
        EXPECT_EQ(simulator::resources(), busy);
        rank.barrier();
    });
}

} // namespace
} // namespace ipcx::test
