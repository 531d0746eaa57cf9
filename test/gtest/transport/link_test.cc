// Transfers that cross a link, to the host or to another GPU, leave the SMs to the program.
#include "gtest/transport/fixture.h"

#include "util/assert.h"

#include <numeric>
#include <random>

namespace ipcx::test {
namespace {

constexpr size_t pcie_grid = 2048; // In threads.

// Blocks that lie a little apart in two buffers, at different alignments.
class Blocks {
public:
    Blocks(size_t count, size_t size) : size_(size), places_(count)
    {
        std::iota(places_.begin(), places_.end(), 0);
        std::shuffle(places_.begin(), places_.end(), std::minstd_rand(1));
    }

    size_t bytes() const { return places_.size() * size_; }
    size_t buffer_size() const { return places_.size() * (size_ + gap); }

    // Gets each block from a peer's buffer that holds `seed`'s bytes, and checks all of `local`.
    void get(const Node& node, const Remote& remote, Checked& local, uint64_t seed) const
    {
        const Bytes theirs = random_bytes(buffer_size(), seed);
        for (size_t index = 0; index < places_.size(); ++index) {
            local.expect(slice(theirs, place_of(index), size_), index * size_);
        }
        for (size_t index = 0; index < places_.size(); ++index) {
            remote.get_and_forget(local.address(index * size_), size_, place_of(index));
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        EXPECT_TRUE(local.is_as_expected()) << size_ << " bytes";
    }

    // Puts them back from where `get` has left them.
    void put(const Node& node, const Remote& remote, const Checked& local) const
    {
        for (size_t index = 0; index < places_.size(); ++index) {
            remote.put_and_forget(local.address(index * size_), size_, place_of(index));
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
    }

private:
    static constexpr size_t gap = 5;

    size_t place_of(size_t index) const { return places_[index] * (size_ + gap); }

    size_t size_;
    std::vector<size_t> places_;
};

// Rank 0 runs `body` with a pinned buffer and a key for rank 1's GPU memory, which must not change.
void with_pinned_blocks(const RunOptions& options, const Blocks& blocks,
                        const std::function<void(const Node&, const Remote&, Checked&)>& body)
{
    run_nodes({.options = options}, [&](Node& node) {
        const bool owns = node.rank.index() == owner;
        Checked buffer(blocks.buffer_size(), node.rank.index(),
                       owns ? Memory::legacy : Memory::pinned, 3);
        if (owns) {
            offer(node, buffer.address(), buffer.size());
        } else {
            const Remote remote(node);
            // Until cuMemHostUnregister is patched, the CPU copies the host side.
            const PinnedBuffer probe(kib);
            EXPECT_EQ(remote.get(probe.address(), kib), UCS_OK);
            EXPECT_TRUE(eventually(
                [] { return is_patched("cuMemHostUnregister") && patches_are_in_place(); }));
            EXPECT_EQ(remote.get(probe.address(), kib), UCS_OK);
            body(node, remote, buffer);
        }
        node.barrier();
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

TEST(HostLink, TheKernelMovesBlocksOfAnySizeWithTwoBlocksOfThreads)
{
    for (const Blocks& blocks :
         {Blocks(1500, 4 * kib), Blocks(600, 333), Blocks(7, 300 * kib + 1)}) {
        with_pinned_blocks(by_kernel, blocks,
                           [&](const Node& node, const Remote& remote, Checked& local) {
                               const uint64_t before = counter("kernel_bytes");
                               blocks.get(node, remote, local, owner);
                               blocks.put(node, remote, local);
                               EXPECT_EQ(counter("kernel_bytes") - before, 2 * blocks.bytes());
                               // Only a batch that is over within microseconds may be wider.
                               EXPECT_TRUE(!on_simcuda() || blocks.bytes() < mib ||
                                           simulator::take_widest_grid() <= 4 * pcie_grid);
                           });
    }
}

TEST(HostLink, LongBlocksTakeNoKernelAndFewCalls)
{
    const Blocks blocks(200, 32 * kib);
    with_pinned_blocks({}, blocks, [&](const Node& node, const Remote& remote, Checked& local) {
        blocks.get(node, remote, local, owner);
        blocks.put(node, remote, local);
        EXPECT_EQ(counter("kernel_bytes"), 0);
        EXPECT_TRUE(!on_simcuda() || is_checked_build || eventually([&] {
            const uint64_t before = simulator::call_count("cuMemcpyAsync") +
                                    simulator::call_count("cuMemcpyBatchAsync");
            blocks.put(node, remote, local);
            return simulator::call_count("cuMemcpyAsync") +
                       simulator::call_count("cuMemcpyBatchAsync") - before <=
                   20;
        }));
    });
}

TEST(HostLink, LongBlocksArriveThoughTheBatchCallIsRefused)
{
    SKIP_UNLESS_SIMCUDA();
    const Blocks blocks(50, 32 * kib);
    with_pinned_blocks({}, blocks, [&](const Node& node, const Remote& remote, Checked& local) {
        simulator::inject({"cuMemcpyBatchAsync", CUDA_ERROR_NOT_SUPPORTED, 1, true});
        EXPECT_TRUE(eventually([&] {
            blocks.get(node, remote, local, owner);
            return simulator::fired_faults().count != 0;
        }));
        simulator::clear_faults();
    });
}

// The batch call keeps no order, and the looping kernel has no serial copies.
TEST(HostLink, BlocksThatTouchTheSameBytesKeepTheirOrder)
{
    for (const size_t size : {12 * kib, 32 * kib}) {
        const Blocks blocks(40, size);
        with_pinned_blocks({}, blocks, [&](const Node& node, const Remote& remote, Checked& local) {
            const Bytes theirs = random_bytes(blocks.buffer_size(), owner);
            for (size_t index = 0; index < 40; ++index) {
                local.expect(slice(theirs, index * size, size), index % 16 * size);
            }
            for (size_t index = 0; index < 40; ++index) {
                remote.get_and_forget(local.address(index % 16 * size), size, index * size);
            }
            EXPECT_EQ(node.worker.flush(), UCS_OK);
        });
    }
}

// GPU 0 has NVLink to GPU 1, and PCIe to GPU 2.
TEST(SimulatedLinks, EachPeerGpuGetsTheGridThatFillsItsLink)
{
    SKIP_UNLESS_SIMCUDA();
    const RunOptions options = with(
        {{"SIMCUDA_DEVICES", "3"}, {"SIMCUDA_LINKS", "0,1"}, {"UCX_CUDA_IPCX_ENGINE", "kernel"}});
    run_scenario({.ranks = 3, .options = options, .makes_own_contexts = true}, [](Rank& rank) {
        const PrimaryContext context(rank.index());
        const Node node(rank);
        const Blocks blocks(1, 3 * mib);
        Checked buffer(blocks.buffer_size(), rank.index());
        if (rank.index() != 0) {
            offer(node, buffer.address(), buffer.size(), 0);
        }
        for (int peer = 1; peer < 3 && rank.index() == 0; ++peer) {
            blocks.get(node, Remote(node, peer), buffer, peer);
            EXPECT_EQ(simulator::take_widest_grid(), peer == 1 ? 15 * 1024 : pcie_grid);
        }
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
