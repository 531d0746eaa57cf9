// What waits for a running kernel, and what does not.
#include "gtest/contract/contract.h"
#include "gtest/contract/ranks.h"
#include "gtest/support/stalling_calls.h"

#include <future>
#include <mutex>
#include <thread>

#define EXPECT_WAITS(call) EXPECT_TRUE(outlasts(kernel, 100ms, [&] { EXPECT_CU_OK(call); }))
#define EXPECT_DOES_NOT_WAIT(call) EXPECT_FALSE(outlasts(kernel, 2s, [&] { EXPECT_CU_OK(call); }))

namespace ipcx::test {
namespace {

using namespace std::chrono_literals;

bool outlasts(WaitingKernel& kernel, std::chrono::milliseconds time_limit,
              const std::function<void()>& action)
{
    kernel.start({.time_limit = time_limit});
    action();
    const bool outlasted = kernel.status() == WaitingKernel::Status::timed_out;
    kernel.finish();
    return outlasted;
}

// Whether `action` has to wait while another thread is in `call`.
bool stalls(WaitingKernel& kernel, const std::function<CUresult()>& call,
            const std::function<CUresult()>& action)
{
    std::promise<void> about_to_call;
    std::jthread caller;
    return outlasts(kernel, 500ms, [&] {
        caller = std::jthread([&, context = current_context()] {
            EXPECT_CU_OK(cuCtxSetCurrent(context));
            about_to_call.set_value();
            EXPECT_CU_OK(call());
        });
        about_to_call.get_future().wait();
        std::this_thread::sleep_for(100ms);
        EXPECT_CU_OK(action());
    });
}

bool stalls_launches(WaitingKernel& kernel, const std::function<CUresult()>& call)
{
    const TestModule module;
    const LegacyBuffer word(4);
    const Stream stream;
    const auto launch = [&] {
        return module.move_word(word.address(), word.address(), stream.get());
    };
    EXPECT_CU_OK(launch());
    return stalls(kernel, call, launch);
}

void a_free_stalls_setting_flags_and_not_exporting(WaitingKernel& kernel)
{
    const LegacyBuffer exported(mib);
    CUipcMemHandle handle{};
    CUdeviceptr freed = 0;
    REQUIRE_CU_OK(cuMemAlloc(&freed, 4 * mib));
    const auto free = [&] { return cuMemFree(freed); };
    const auto get_handle = [&] { return cuIpcGetMemHandle(&handle, exported.address()); };
    EXPECT_FALSE(stalls(kernel, free, get_handle));
#if CUDA_VERSION >= 12010
    REQUIRE_CU_OK(cuMemAlloc(&freed, 4 * mib));
    EXPECT_TRUE(stalls(kernel, free, [] { return cuCtxSetFlags(CU_CTX_SYNC_MEMOPS); }));
#endif
}

void freeing_and_loading_wait(WaitingKernel& kernel)
{
    CUdeviceptr address = 0;
    void* host = nullptr;
    CUmodule module = nullptr;
    Bytes memory(mib);
    EXPECT_DOES_NOT_WAIT(cuMemAlloc(&address, 4 * mib));
    EXPECT_WAITS(cuMemFree(address));
    EXPECT_DOES_NOT_WAIT(cuMemHostAlloc(&host, 4 * mib, 0));
    EXPECT_WAITS(cuMemFreeHost(host));
    EXPECT_DOES_NOT_WAIT(cuMemHostRegister(memory.data(), memory.size(), 0));
    EXPECT_WAITS(cuMemHostUnregister(memory.data()));
    EXPECT_WAITS(cuModuleLoadData(&module, TestModule::ptx()));
    EXPECT_WAITS(cuModuleUnload(module));
    REQUIRE_CU_OK(cuModuleLoadData(&module, TestModule::ptx()));

    REQUIRE_CU_OK(cuMemAlloc(&address, 4 * mib));
    REQUIRE_CU_OK(cuMemHostAlloc(&host, 4 * mib, 0));
    EXPECT_TRUE(stalls_launches(kernel, [&] { return cuMemFree(address); }));
    EXPECT_TRUE(stalls_launches(kernel, [&] { return cuMemFreeHost(host); }));
    for (const StallingCall& call : stalling_calls()) {
        EXPECT_TRUE(stalls_launches(kernel, call.make)) << call.name;
    }
    EXPECT_FALSE(stalls_launches(kernel, [&] { return cuModuleUnload(module); }));
    EXPECT_FALSE(stalls_launches(kernel, cuCtxSynchronize));
}

void a_lazy_load_holds_up_all_later_work_and_an_event_shows_it(WaitingKernel& kernel)
{
    const LegacyBuffer source(kib);
    const PinnedBuffer target(kib);
    const Stream copies;
    const auto on_a_new_stream = [] {
        const Stream stream;
        CUevent event = nullptr;
        EXPECT_CU_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
        EXPECT_CU_OK(cuEventRecord(event, stream.get()));
        const CUresult result = cuEventQuery(event);
        EXPECT_CU_OK(cuEventDestroy(event));
        return result;
    };
    kernel.start();
    EXPECT_CU_OK(on_a_new_stream());
    kernel.follow_with_a_new_kernel();
    EXPECT_EQ(on_a_new_stream(), CUDA_ERROR_NOT_READY);
    EXPECT_CU_OK(cuMemcpyAsync(target.address(), source.address(), kib, copies.get()));
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(cuStreamQuery(copies.get()), CUDA_ERROR_NOT_READY);
    EXPECT_TRUE(kernel.finish());
    EXPECT_CU_OK(cuStreamSynchronize(copies.get()));
    EXPECT_CU_OK(on_a_new_stream());
}

void streams_come_and_go_at_once(WaitingKernel& kernel)
{
    CUstream stream = nullptr;
    EXPECT_DOES_NOT_WAIT(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    EXPECT_DOES_NOT_WAIT(cuStreamDestroy(stream));
}

void closing_a_legacy_handle_waits(WaitingKernel& kernel, const CUipcMemHandle& handle)
{
    CUdeviceptr address = 0;
    EXPECT_DOES_NOT_WAIT(open_legacy(&address, handle));
    EXPECT_WAITS(cuIpcCloseMemHandle(address));
    address = open_legacy(handle);
    EXPECT_TRUE(stalls_launches(kernel, [&] { return cuIpcCloseMemHandle(address); }));
}

void vmm_never_waits(WaitingKernel& kernel, const Descriptor& chunk)
{
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr address = 0;
    EXPECT_FALSE(outlasts(kernel, 2s, [&] {
        handle = import_chunk(chunk);
        address = map_chunk(handle, 2 * mib);
    }));
    EXPECT_DOES_NOT_WAIT(cuMemUnmap(address, 2 * mib));
    EXPECT_DOES_NOT_WAIT(cuMemRelease(handle));
    EXPECT_DOES_NOT_WAIT(cuMemAddressFree(address, 2 * mib));
}

void imported_pools_never_wait(WaitingKernel& kernel, const Descriptor& descriptor,
                               CUmemPoolPtrExportData data)
{
    CUmemoryPool pool = nullptr;
    CUdeviceptr address = 0;
    EXPECT_DOES_NOT_WAIT(
        cuMemPoolImportFromShareableHandle(&pool, as_shareable(descriptor), by_descriptor, 0));
    EXPECT_DOES_NOT_WAIT(cuMemPoolImportPointer(&address, pool, &data));
    EXPECT_DOES_NOT_WAIT(cuMemFree(address));
    EXPECT_DOES_NOT_WAIT(cuMemPoolDestroy(pool));
}

void only_copy_engines_pass_a_kernel_that_holds_every_sm(WaitingKernel& kernel)
{
    constexpr size_t size = 64 * kib;
    const TestModule module;
    const LegacyBuffer source(size);
    const LegacyBuffer target(size);
    const PinnedBuffer bounce(size);
    const Stream copies;
    const Stream launches;
    const Stream bounces;
    const auto submit_all = [&] {
        EXPECT_CU_OK(cuMemcpyDtoHAsync(bounce.pointer(), source.address(), size, bounces.get()));
        EXPECT_CU_OK(cuMemcpyHtoDAsync(target.address(), bounce.pointer(), size, bounces.get()));
        EXPECT_CU_OK(cuStreamWriteValue32(bounces.get(), bounce.address(), 1, 0));
        EXPECT_CU_OK(cuMemcpyDtoDAsync(target.address(), source.address(), size, copies.get()));
        EXPECT_CU_OK(module.move_word(target.address(), source.address(), launches.get()));
    };
    submit_all(); // The driver loads what it needs on first use, which would wait.
    EXPECT_CU_OK(cuCtxSynchronize());

    kernel.start({.time_limit = 2s, .hold_every_sm = true});
    submit_all();
    EXPECT_CU_OK(cuStreamSynchronize(bounces.get()));
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(cuStreamQuery(copies.get()), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(cuStreamQuery(launches.get()), CUDA_ERROR_NOT_READY);
    EXPECT_TRUE(kernel.finish());
    EXPECT_CU_OK(cuCtxSynchronize());

    kernel.start({.time_limit = 2s});
    submit_all();
    EXPECT_CU_OK(cuStreamSynchronize(copies.get()));
    EXPECT_CU_OK(cuStreamSynchronize(launches.get()));
    EXPECT_TRUE(kernel.finish()) << "a kernel of one block delays neither";
    EXPECT_CU_OK(cuCtxSynchronize());
}

TEST(WaitingAlone, SomeCallsWaitForEveryKernel)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        if (rank.index() == owner) {
            const Exports exports(rank, importer);
            rank.barrier();
            return;
        }
        const Offer offer(rank, owner);
        WaitingKernel kernel;
        CHECK_FACT(only_copy_engines_pass_a_kernel_that_holds_every_sm(kernel));
        CHECK_FACT(freeing_and_loading_wait(kernel));
        CHECK_FACT(a_lazy_load_holds_up_all_later_work_and_an_event_shows_it(kernel));
        CHECK_FACT(streams_come_and_go_at_once(kernel));
        CHECK_FACT(closing_a_legacy_handle_waits(kernel, offer.legacy));
        CHECK_FACT(vmm_never_waits(kernel, offer.chunk));
        CHECK_FACT(imported_pools_never_wait(kernel, offer.pool, offer.pointer));
        CHECK_FACT(a_free_stalls_setting_flags_and_not_exporting(kernel));
        rank.barrier();
    });
}

// Whether cuMemHostUnregister in `calls` waits for a kernel of `runs`.
bool unregistering_waits(CUcontext registers, CUcontext calls, CUcontext runs)
{
    const PageableBuffer memory(mib);
    REQUIRE_CU_OK(cuCtxSetCurrent(registers));
    REQUIRE_CU_OK(cuMemHostRegister(memory.pointer(), mib, CU_MEMHOSTREGISTER_PORTABLE));
    REQUIRE_CU_OK(cuCtxSetCurrent(runs));
    WaitingKernel kernel;
    return outlasts(kernel, 1s, [&] {
        EXPECT_CU_OK(cuCtxSetCurrent(calls));
        EXPECT_CU_OK(cuMemHostUnregister(memory.pointer()));
        EXPECT_CU_OK(cuCtxSetCurrent(runs));
    });
}

TEST(WaitingAlone, UnregisteringWaitsOnlyForTheContextThatRegistered)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext primary;
        const OwnContext other;
        EXPECT_TRUE(unregistering_waits(primary.get(), primary.get(), primary.get()));
        EXPECT_TRUE(unregistering_waits(primary.get(), other.get(), primary.get()));
        EXPECT_FALSE(unregistering_waits(primary.get(), primary.get(), other.get()));
        EXPECT_FALSE(unregistering_waits(primary.get(), other.get(), other.get()));
    });
}

// Copies while another thread registers and unregisters the memory. The second call kills the
// context of a copy that is submitted meanwhile, or that runs in another context, so that much is
// kept apart.
void copy_while_registering_in(CUcontext registers)
{
    constexpr size_t size = 16 * mib;
    const PageableBuffer on_host(size);
    const PageableBuffer unrelated(mib);
    const LegacyBuffer on_gpu(size);
    const Stream stream;
    const Bytes sent = random_bytes(size, 1);
    on_host.write(sent);
    std::mutex apart;
    auto rounds = std::async(std::launch::async, [&] {
        EXPECT_CU_OK(cuCtxSetCurrent(registers));
        for (int round = 0; round < 50; ++round) {
            EXPECT_CU_OK(cuMemHostRegister(on_host.pointer(), size, CU_MEMHOSTREGISTER_PORTABLE));
            EXPECT_CU_OK(cuMemHostRegister(unrelated.pointer(), mib, 0));
            EXPECT_CU_OK(cuMemHostUnregister(unrelated.pointer()));
            std::this_thread::sleep_for(1ms);
            const std::lock_guard lock(apart);
            EXPECT_CU_OK(cuMemHostUnregister(on_host.pointer()));
        }
    });
    while (rounds.wait_for(20us) != std::future_status::ready) {
        {
            const std::lock_guard lock(apart);
            REQUIRE_CU_OK(cuMemcpyAsync(on_gpu.address(), on_host.address(), size, stream.get()));
            REQUIRE_CU_OK(cuMemcpyAsync(on_host.address(), on_gpu.address(), size, stream.get()));
            if (registers != current_context()) {
                REQUIRE_CU_OK(cuStreamSynchronize(stream.get()));
            }
        }
        REQUIRE_CU_OK(cuStreamSynchronize(stream.get()));
    }
    EXPECT_TRUE(same_bytes(on_host.read(), sent));
}

TEST(Unregistering, WaitsForTheCopiesOfItsOwnContext)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        copy_while_registering_in(context.get());
    });
}

TEST(Unregistering, UnlikeRegisteringMustNotMeetAnotherContextsCopy)
{
    run_ranks(1, [](Rank&) {
        const PrimaryContext context;
        const OwnContext other;
        copy_while_registering_in(context.get());
    });
}

} // namespace
} // namespace ipcx::test
