// One side of a transfer is the process's own host memory.
#include "gtest/transport/fixture.h"

#include <ucm/api/ucm.h>

#include "util/assert.h"

#include <future>
#include <latch>
#include <numeric>
#include <random>

namespace ipcx::test {
namespace {

// In an order that no engine can join into one copy.
void get_in_blocks(const Node& node, const Remote& remote, const Buffer& local)
{
    for (size_t end = local.size(); end != 0; end -= kib) {
        remote.get_and_forget(local.address() + end - kib, kib, end - kib);
    }
    EXPECT_EQ(node.worker.flush(), UCS_OK);
}

// The first transfer of host memory has cuMemHostUnregister patched, and until then the GPU touches
// none of the program's.
bool kernel_reaches_pinned_memory(const Node& node, const Remote& remote)
{
    const PinnedBuffer probe(mib);
    return eventually([&] {
        get_in_blocks(node, remote, probe);
        return counter("kernel_bytes") != 0;
    });
}

TEST(HostMemory, ScatteredPinnedBlocksLeaveInFewLaunches)
{
    constexpr size_t blocks = 2000;
    constexpr size_t block = 1001;
    constexpr size_t pitch = kib;
    std::vector<size_t> places(blocks);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::minstd_rand(1));

    run_nodes({.options = by_kernel}, [&](Node& node) {
        const Bytes sent = random_bytes(blocks * block, 1);
        if (node.rank.index() == owner) {
            Checked target(blocks * pitch, 2);
            offer(node, target.address(), target.size());
            for (size_t i = 0; i < blocks; ++i) {
                target.expect(slice(sent, i * block, block), places[i] * pitch);
            }
            node.barrier();
            EXPECT_TRUE(target.is_as_expected());
            return;
        }
        const Checked source(sent.size(), 1, Memory::pinned, 3);
        Checked fetched(sent.size(), 3, Memory::pinned, 6);
        const Remote remote(node);
        ASSERT_TRUE(kernel_reaches_pinned_memory(node, remote));
        fetched.expect(sent);
        // A post takes as long as a pause under a sanitizer, and at times on a busy machine.
        EXPECT_TRUE(eventually([&] {
            const uint64_t batches = counter("batches");
            const uint64_t bytes = counter("kernel_bytes");
            for (size_t i = 0; i < blocks; ++i) {
                remote.put_and_forget(source.address(i * block), block, places[i] * pitch);
            }
            for (size_t i = 0; i < blocks; ++i) {
                remote.get_and_forget(fetched.address(i * block), block, places[i] * pitch);
            }
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            EXPECT_TRUE(fetched.is_as_expected());
            EXPECT_EQ(counter("kernel_bytes") - bytes, 2 * sent.size());
            return is_checked_build || counter("batches") - batches < blocks / 4;
        }));
        node.barrier();
    });
}

std::future<CUresult> begin_unregistering(void* memory, std::chrono::milliseconds head_start)
{
    auto unregistered = in_background([memory] { return cuMemHostUnregister(memory); });
    unregistered.wait_for(head_start);
    return unregistered;
}

struct Unregistration {
    const char* engine = "kernel";
    const char* call = nullptr;
    simcuda::Moment moment = simcuda::Moment::before;
    uint64_t withdrawals = 0; // That come first.
};

// Gets into registered memory, which another thread unregisters at that moment of the first such
// call. The copy would fault on it, and take the program's context along.
void get_despite(const Node& node, const Remote& remote, const Unregistration& when)
{
    get_in_blocks(node, remote, PinnedBuffer(kib));
    ASSERT_TRUE(
        eventually([] { return is_patched("cuMemHostUnregister") && patches_are_in_place(); }));
    const PageableBuffer local(mib);
    REQUIRE_CU_OK(cuMemHostRegister(local.pointer(), mib, 0));
    WaitingKernel kernel;
    kernel.start({.hold_every_sm = when.withdrawals != 0});
    const uint64_t withdrawals = counter("withdrawn_batches") + when.withdrawals;
    std::atomic<bool> has_begun{false};
    std::future<CUresult> unregistered;
    std::jthread releaser; // Later, so that the call is under way when the hook returns.
    const simulator::ScopedHook hook(when.call, when.moment, [&](const char*) {
        if (counter("withdrawn_batches") >= withdrawals && !has_begun.exchange(true)) {
            unregistered = begin_unregistering(local.pointer(), 200ms);
            releaser = std::jthread([&] {
                std::this_thread::sleep_for(50ms);
                kernel.release();
            });
        }
    });
    ASSERT_TRUE(eventually([&] {
        get_in_blocks(node, remote, local);
        return has_begun.load();
    }));
    EXPECT_CU_OK(unregistered.get());
    EXPECT_TRUE(same_bytes(local.read(), random_bytes(mib, 1)));
}

void expect_get_despite(const Unregistration& when)
{
    run_nodes({.options = with({{"UCX_CUDA_IPCX_ENGINE", when.engine}})}, [&](Node& node) {
        const Checked source(mib, 1);
        if (node.rank.index() == owner) {
            offer(node, source.address(), mib);
            const Exposed exposed(node.context, source.address(), mib);
            ucp_ep_h itself = node.worker.connect(node.worker.address());
            get_despite(node, Remote(node.worker, itself, exposed.key()), when);
            node.barrier();
        } else {
            const Remote remote(node);
            node.barrier();
            get_despite(node, remote, when);
        }
        node.barrier();
    });
}

TEST(HostMemory, MayBeUnregisteredBetweenThePostAndTheLaunch)
{
    SKIP_UNLESS_SIMCUDA();
    expect_get_despite({.call = "cuPointerGetAttributes", .moment = simcuda::Moment::after});
}

TEST(HostMemory, MayBeUnregisteredDuringTheLaunch)
{
    SKIP_UNLESS_SIMCUDA();
    expect_get_despite({.call = "cuLaunchKernel"});
}

TEST(HostMemory, MayBeUnregisteredDuringADriverCopy)
{
    SKIP_UNLESS_SIMCUDA();
    expect_get_despite({.engine = "driver", .call = "cuMemcpyAsync"});
}

TEST(HostMemory, MayBeUnregisteredAsAWithdrawnBatchIsSentAgain)
{
    SKIP_UNLESS_SIMCUDA();
    expect_get_despite({.engine = "auto", .call = "cuMemcpyBatchAsync", .withdrawals = 1});
}

// The patch is requested by this very transfer, too late for a call that is inside the driver.
TEST(HostMemory, MayBeUnregisteredDuringAProcesssFirstTransfer)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        const Checked source(mib, 1);
        if (node.rank.index() == owner) {
            offer(node, source.address(), mib);
            node.barrier();
            return;
        }
        const Remote remote(node);
        const PageableBuffer local(mib);
        CUcontext own = current_context();
        const OwnContext other; // The call does not wait for the copies of `own`.
        REQUIRE_CU_OK(cuMemHostRegister(local.pointer(), mib, CU_MEMHOSTREGISTER_PORTABLE));
        REQUIRE_CU_OK(cuCtxPushCurrent(own));
        ucm_global_opts.bistro_grace_duration = 2; // The patch is to outlast the first copy.
        std::latch is_inside(1);
        std::latch is_submitted(1);
        std::optional<simulator::PausedStreams> paused(std::in_place);
        const simulator::ScopedHook slow("cuMemHostUnregister", simcuda::Moment::before,
                                         [&](const char*) {
                                             is_inside.count_down();
                                             is_submitted.wait();
                                         });
        auto unregistered = in_background([&] {
            const CUresult result = cuMemHostUnregister(local.pointer());
            paused.reset();
            return result;
        });
        is_inside.wait();
        std::once_flag first;
        const simulator::ScopedHook copy("cuMemcpyAsync", simcuda::Moment::after, [&](const char*) {
            std::call_once(first, [&] { is_submitted.count_down(); });
        });
        EXPECT_EQ(remote.get(local.address(), mib), UCS_OK);
        EXPECT_CU_OK(unregistered.get());
        EXPECT_TRUE(same_bytes(local.read(), random_bytes(mib, 1)));
        EXPECT_CU_OK(cuCtxPopCurrent(&own));
        node.barrier();
    });
}

// The driver waits only for the copies of the context that has registered it.
TEST(HostMemory, AnotherContextMayUnregisterItDuringACopy)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        const Checked source(mib, 1);
        if (node.rank.index() == owner) {
            offer(node, source.address(), mib);
            node.barrier();
            return;
        }
        const Remote remote(node);
        ASSERT_TRUE(kernel_reaches_pinned_memory(node, remote));
        const PageableBuffer local(mib);
        CUcontext own = current_context();
        const OwnContext other;
        REQUIRE_CU_OK(cuMemHostRegister(local.pointer(), mib, CU_MEMHOSTREGISTER_PORTABLE));
        REQUIRE_CU_OK(cuCtxPushCurrent(own));
        std::future<CUresult> unregistered;
        {
            const simulator::PausedStreams paused;
            remote.get_and_forget(local.address(), mib, 0);
            std::this_thread::sleep_for(50ms);
            unregistered = begin_unregistering(local.pointer(), 200ms);
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        EXPECT_CU_OK(unregistered.get());
        EXPECT_TRUE(same_bytes(local.read(), random_bytes(mib, 1)));
        EXPECT_CU_OK(cuCtxPopCurrent(&own));
        node.barrier();
    });
}

class HostMemoryAlone : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(HostMemoryAlone);

// ucp_mem_map pins host memory, and ucp_mem_unmap unregisters it, which waits for the kernel.
TEST_P(HostMemoryAlone, APeerReadsItWhileItsOwnerUnmapsAnotherRegistration)
{
    run([](Node& node) {
        const bool owns = node.rank.index() == owner;
        Checked buffer(mib, node.rank.index(), owns ? Memory::pageable : Memory::legacy);
        if (owns) {
            WaitingKernel kernel;
            auto other = std::make_unique<Exposed>(node.context, buffer.address(), mib);
            const Exposed kept(node.context, buffer.address(), mib);
            kept.key().send(node.rank, importer);
            node.barrier();
            // The patch is then in place before the copy, while the call that began unseen goes on.
            std::optional<simulator::ScopedHook> slow;
            if (on_simcuda()) {
                slow.emplace("cuMemImportFromShareableHandle", simcuda::Moment::before,
                             [](const char*) { std::this_thread::sleep_for(150ms); });
            }
            kernel.start({.time_limit = 500ms});
            node.rank.barrier();
            other.reset();
            node.barrier();
        } else {
            const Remote remote(node);
            EXPECT_EQ(remote.get(buffer.address(), kib), UCS_OK);
            node.barrier();
            node.rank.barrier();
            std::this_thread::sleep_for(100ms);
            EXPECT_EQ(remote.get(buffer.address(), mib), UCS_OK);
            node.barrier();
        }
        buffer.expect_seed(owner);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

TEST(HostMemory, ItsOwnerMayMapAndUnmapItAtAnyMoment)
{
    run_nodes({}, [](Node& node) {
        const bool owns = node.rank.index() == owner;
        Checked buffer(mib, node.rank.index(), owns ? Memory::pageable : Memory::legacy);
        if (owns) {
            offer(node, buffer.address(), mib);
            const auto ended = std::async(std::launch::async, [&] { node.rank.barrier(); });
            while (ended.wait_for(0s) != std::future_status::ready) {
                const Exposed exposed(node.context, buffer.address(), mib);
                node.worker.progress();
            }
        } else {
            const Remote remote(node);
            for (int round = 0; round < 200 && !HasFailure(); ++round) {
                EXPECT_EQ(remote.get(buffer.address(), mib), UCS_OK);
                EXPECT_EQ(remote.put(buffer.address(), mib), UCS_OK);
            }
            node.rank.barrier();
        }
        buffer.expect_seed(owner);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

TEST(HostMemory, LongMessagesGoDirectlyEitherWay)
{
    run_nodes({}, [](Node& node) {
        for (const Memory kind : {Memory::pinned, Memory::pageable}) {
            for (const size_t size : {256 * kib, 9 * mib}) {
                EXPECT_TRUE(pass_message(node, size, 1, kind, Memory::legacy)) << name_of(kind);
                EXPECT_TRUE(pass_message(node, size, 2, Memory::legacy, kind)) << name_of(kind);
            }
        }
    });
}

} // namespace
} // namespace ipcx::test
