// Transfers end, and UCX closes, whatever the program's kernels are waiting for.
#include "gtest/transport/fixture.h"

#include <cstring>
#include <deque>

namespace ipcx::test {
namespace {

// Rank 0's kernel holds every SM until the last word of the message is there.
void expect_arrival_under_a_full_gpu(const Node& node, WaitingKernel& kernel, Checked& buffer)
{
    const size_t size = buffer.size();
    if (node.rank.index() == 1) {
        node.barrier();
        EXPECT_EQ(node.send(buffer.address(), size), UCS_OK);
        node.barrier();
        return;
    }
    const Bytes bytes = random_bytes(size, 1);
    uint32_t last_word = 0;
    std::memcpy(&last_word, &bytes[size - 4], 4);
    kernel.start({.time_limit = on_simcuda() ? 20s : 3s,
                  .hold_every_sm = true,
                  .word = buffer.address(size - 4),
                  .value = last_word});
    node.barrier();
    EXPECT_EQ(node.receive(buffer.address(), size), UCS_OK);
    EXPECT_TRUE(kernel.finish()) << size << " bytes have waited for the kernel";
    node.barrier();
    buffer.expect_seed(1);
    EXPECT_TRUE(buffer.is_as_expected());
}

TEST(LivenessAlone, ATransferEndsWhileAKernelHoldsEverySmAndWaitsForIt)
{
    for (const bool sleeps : {false, true}) {
        run_nodes({.options = messages_are_got}, {.sleeps = sleeps}, [](Node& node) {
            WaitingKernel kernel;
            // The first is the process's first transfer. All stay, because a key for a reused
            // address closes the old mapping, and that waits for kernels.
            std::deque<Checked> buffers;
            for (const size_t size : {64 * kib, size_t{4}, 2 * mib + 4, 40 * mib}) {
                expect_arrival_under_a_full_gpu(node, kernel,
                                                buffers.emplace_back(size, node.rank.index()));
            }
            EXPECT_EQ(sum_of_both(node, counter("kernel_bytes")), 0);
            EXPECT_GE(sum_of_both(node, counter("withdrawn_batches")), 2);
        });
    }
}

TEST(LivenessAlone, AWithdrawnBatchNeverWritesLaterAndTheKernelIsUsedAgain)
{
    run_nodes({}, [](Node& node) {
        Checked buffer(64 * kib, node.rank.index());
        if (node.rank.index() == 1) {
            offer(node, buffer.address(), buffer.size());
            node.barrier();
            return;
        }
        const Remote remote(node);
        WaitingKernel kernel;
        kernel.start({.time_limit = on_simcuda() ? 20s : 3s, .hold_every_sm = true});
        EXPECT_EQ(remote.get(buffer.address(), buffer.size()), UCS_OK);
        EXPECT_EQ(counter("withdrawn_batches"), 1);
        EXPECT_EQ(counter("bounce_bytes"), buffer.size());

        // The program reuses its buffer while the withdrawn kernel is still waiting.
        write_device(buffer.address(), random_bytes(buffer.size(), 9));
        buffer.expect_seed(9);
        EXPECT_TRUE(kernel.finish());
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_TRUE(buffer.is_as_expected());

        EXPECT_TRUE(eventually([&] {
            EXPECT_EQ(remote.get(buffer.address(), buffer.size()), UCS_OK);
            return counter("kernel_bytes") != 0;
        }));
        node.barrier();
    });
}

TEST(Liveness, SmallTransfersDoNotWaitBehindALargeOneToAnotherPeer)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.ranks = 3, .options = by_kernel}, [](Node& node) {
        const LegacyBuffer buffer(16 * mib);
        if (node.rank.index() != 0) {
            offer(node, buffer.address(), buffer.size(), 0);
            node.barrier();
            return;
        }
        const Remote far(node, 1);
        const Remote near(node, 2);
        ucs_status_ptr_t large = far.post_put(buffer.address(), buffer.size());
        EXPECT_EQ(near.put(buffer.address(), kib), UCS_OK);
        EXPECT_EQ(simulator::resources().streams, 2) << "both went by one stream";
        EXPECT_EQ(node.worker.wait(large), UCS_OK);
        node.barrier();
    });
}

// All streams then share one hardware queue, at whose head the second kernel waits for the first.
TEST(LivenessAlone, AFirstTransferPassesQueuedKernelsOnOneConnection)
{
    run_nodes({.options = with({{"CUDA_DEVICE_MAX_CONNECTIONS", "1"}})}, [](Node& node) {
        const LegacyBuffer buffer(64 * kib);
        buffer.write(Bytes(buffer.size(), node.rank.index()));
        if (node.rank.index() == 1) {
            offer(node, buffer.address(), buffer.size());
            node.barrier();
            return;
        }
        const TestModule module;
        WaitingKernel kernel;
        const PinnedBuffer seen(4);
        const CUdeviceptr last_word = buffer.address() + buffer.size() - 4;
        kernel.start(
            {.time_limit = on_simcuda() ? 20s : 3s, .word = last_word, .value = 0x01010101});
        ASSERT_CU_OK(module.move_word(seen.address(), last_word, kernel.stream()));
        EXPECT_EQ(Remote(node).get(buffer.address(), buffer.size()), UCS_OK);
        EXPECT_TRUE(kernel.finish());
        EXPECT_EQ(bytes_moved(), buffer.size());
        node.barrier();
    });
}

// Closing cudaMalloc memory does wait, as it does with the built-in.
TEST(LivenessAlone, ClosingUcxWithVmmAndPoolsMappedWaitsForNoKernel)
{
    run_scenario({}, [](Rank& rank) {
        WaitingKernel kernel;
        std::deque<Checked> buffers;
        std::optional<Node> node(rank);
        for (const Memory kind : {Memory::vmm, Memory::chunked_vmm, Memory::pool}) {
            const Checked& own = buffers.emplace_back(5 * mib, 1, kind);
            offer(*node, own.address(), own.size());
            const Remote remote(*node);
            EXPECT_EQ(remote.get(own.address(), kib), UCS_OK);
            EXPECT_EQ(remote.get(own.address(), own.size()), UCS_OK);
        }
        node->barrier();
        if (rank.index() == 0) {
            kernel.start({.time_limit = on_simcuda() ? 20s : 5s});
        }
        node.reset();
        EXPECT_TRUE(rank.index() != 0 || kernel.finish());
        rank.barrier();
    });
}

} // namespace
} // namespace ipcx::test
