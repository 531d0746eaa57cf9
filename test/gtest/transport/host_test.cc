// One side of a transfer is the process's own host memory.
#include "gtest/transport/fixture.h"

#include "util/assert.h"

#include <future>
#include <numeric>
#include <random>

namespace ipcx::test {
namespace {

// ipcx steps into the driver's calls in the background, and trusts no pinned memory until then.
bool kernel_reaches_pinned_memory(const Remote& remote)
{
    const PinnedBuffer probe(kib);
    return eventually(
        [&] { return remote.get(probe.address(), kib) == UCS_OK && counter("kernel_bytes") != 0; });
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
        ASSERT_TRUE(kernel_reaches_pinned_memory(remote));
        const uint64_t batches = counter("batches");
        const uint64_t bytes = counter("kernel_bytes");
        for (size_t i = 0; i < blocks; ++i) {
            remote.put_and_forget(source.address(i * block), block, places[i] * pitch);
        }
        for (size_t i = 0; i < blocks; ++i) {
            remote.get_and_forget(fetched.address(i * block), block, places[i] * pitch);
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        fetched.expect(sent);
        EXPECT_TRUE(fetched.is_as_expected());
        EXPECT_EQ(counter("kernel_bytes") - bytes, 2 * sent.size());
        // Under a sanitizer, each post takes as long as a pause.
        EXPECT_TRUE(is_checked_build || counter("batches") - batches < blocks / 4);
        node.barrier();
    });
}

// Gets into registered memory, which another thread unregisters at that moment of the first such
// call. The kernel would fault on it, and take the program's context along.
void expect_get_despite_unregistering(const char* call, simcuda::Moment moment)
{
    run_nodes({.options = by_kernel}, [&](Node& node) {
        const Checked source(mib, 1);
        if (node.rank.index() == owner) {
            offer(node, source.address(), mib);
            node.barrier();
            return;
        }
        const Remote remote(node);
        ASSERT_TRUE(kernel_reaches_pinned_memory(remote));
        Bytes local(mib);
        REQUIRE_CU_OK(cuMemHostRegister(local.data(), mib, 0));
        std::atomic<bool> has_begun{false};
        std::future<CUresult> unregistered;
        const simulator::ScopedHook hook(call, moment, [&](const char*) {
            if (!has_begun.exchange(true)) {
                unregistered = std::async(std::launch::async, [&] {
                    const PrimaryContext context;
                    return cuMemHostUnregister(local.data());
                });
                unregistered.wait_for(200ms);
            }
        });
        EXPECT_EQ(remote.get(reinterpret_cast<CUdeviceptr>(local.data()), mib), UCS_OK);
        EXPECT_CU_OK(unregistered.get());
        EXPECT_TRUE(same_bytes(local, random_bytes(mib, 1)));
        node.barrier();
    });
}

TEST(HostMemory, MayBeUnregisteredBetweenThePostAndTheLaunch)
{
    SKIP_UNLESS_SIMCUDA();
    expect_get_despite_unregistering("cuPointerGetAttributes", simcuda::Moment::after);
}

TEST(HostMemory, MayBeUnregisteredDuringTheLaunch)
{
    SKIP_UNLESS_SIMCUDA();
    expect_get_despite_unregistering("cuLaunchKernel", simcuda::Moment::before);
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
