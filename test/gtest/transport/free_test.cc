// A peer frees, ends or is stopped, with default settings: nothing hangs, and memory comes back.
#include "gtest/transport/fixture.h"

#include <algorithm>
#include <bit>

namespace ipcx::test {
namespace {

constexpr int third = 2;
constexpr uint32_t signal = 77;
constexpr auto signal_bytes = std::bit_cast<std::array<uint8_t, 4>>(signal);
constexpr auto two_polls = 600ms; // Of the memory's pressure.

class Frees : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(Frees);

// The importer has mapped the owner's memory, and its kernel waits for a get from the third rank.
// There is no Node, which would keep the owner's UCX open until all have ended.
void outlive_owner(Rank& rank, bool is_killed)
{
    const UcpContext context;
    Worker worker(context);
    const auto barrier = [&] { rank.barrier([&] { worker.progress(); }); };
    const LegacyBuffer buffer(128 * mib);
    if (rank.index() != importer) {
        buffer.write(signal_bytes);
        rank.send_bytes(importer, worker.address());
        Exposed(context, buffer.address(), mib).key().send(rank, importer);
        barrier();
        if (rank.index() == third) {
            barrier();
            barrier();
        } else if (is_killed) {
            Rank::wait_to_be_killed();
        }
        return;
    }
    WaitingKernel kernel;
    ucp_ep_h to_owner = worker.connect(rank.receive_bytes(owner));
    EXPECT_EQ(Remote(worker, to_owner, PackedKey::receive(rank, owner)).get(buffer.address(), mib),
              UCS_OK);
    EXPECT_EQ(worker.flush(), UCS_OK); // The endpoint stays, or its mappings would close now.
    ucp_ep_h to_third = worker.connect(rank.receive_bytes(third));
    {
        const Remote source(worker, to_third, PackedKey::receive(rank, third));
        EXPECT_EQ(source.get(buffer.address(), mib), UCS_OK);
        buffer.write(Bytes(4));
        kernel.start({.word = buffer.address(), .value = signal});
        barrier();
        if (is_killed) {
            rank.kill(owner);
        }
        barrier();
        std::this_thread::sleep_for(two_polls);
        EXPECT_EQ(source.get(buffer.address(), mib), UCS_OK);
        EXPECT_TRUE(kernel.finish());
    }
    EXPECT_EQ(worker.close(to_third), UCS_OK);
    barrier();
}

TEST_P(Frees, APeerThatClosesUcxStallsNoTransferThatAKernelWaitsFor)
{
    run_scenario(as_users_have_it({.ranks = 3}), [](Rank& rank) { outlive_owner(rank, false); });
}

TEST_P(Frees, APeerThatDiesStallsNoTransferThatAKernelWaitsFor)
{
    Scenario scenario{.ranks = 3};
    scenario.options.ranks[owner].ending = Ending::killed;
    run_scenario(as_users_have_it(scenario), [](Rank& rank) { outlive_owner(rank, true); });
}

TEST(StreamOrder, AKeyWorksUntilTheStreamReachesItsFree)
{
    run_nodes({.options = with({{"UCX_TLS", std::nullopt}})}, [](Node& node) {
        if (node.rank.index() == importer) {
            const LegacyBuffer source(4);
            source.write(signal_bytes);
            const Remote remote(node);
            node.barrier();
            node.barrier();
            EXPECT_EQ(remote.put(source.address(), 4), UCS_OK);
            EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 0; }));
            node.barrier();
            return;
        }
        WaitingKernel kernel;
        const Pool pool;
        CUdeviceptr address = 0;
        REQUIRE_CU_OK(cuMemAllocFromPoolAsync(&address, mib, pool.get(), nullptr));
        write_device(address, Bytes(4));
        offer(node, address, mib);
        node.barrier();
        kernel.start({.word = address, .value = signal});
        REQUIRE_CU_OK(cuMemFreeAsync(address, kernel.stream()));
        node.barrier();
        node.barrier();
        EXPECT_TRUE(kernel.finish());
    });
}

// The owner has shared a third of the GPU with every other rank, and freed it. Returns 80% of what
// was free at first.
size_t share_and_free_a_third(const Node& node, const Buffer& local)
{
    node.barrier();
    const size_t free = free_device_memory();
    node.barrier();
    if (node.rank.index() == owner) {
        const LegacyBuffer shared(free / 3);
        offer(node, shared.address(), mib, importer);
        offer(node, shared.address(), mib, third);
        node.barrier();
    } else {
        EXPECT_EQ(Remote(node, owner).get(local.address(), mib), UCS_OK);
        node.barrier();
    }
    return free / 5 * 4;
}

TEST(FreesAlone, WhatIdleImportersHoldMakesRoomForTheOwnersNextAllocation)
{
    run_nodes({.ranks = 3, .options = with({{"UCX_TLS", std::nullopt}})}, [](Node& node) {
        const LegacyBuffer local(mib);
        const size_t most = share_and_free_a_third(node, local);
        if (node.rank.index() == owner) {
            EXPECT_NO_THROW(LegacyBuffer{most});
        }
        node.rank.barrier();
    });
}

// The GPU gets short of memory, but nobody is refused any.
void expect_a_waiting_importer_to_keep_the_memory(const RunOptions& options)
{
    run_nodes({.ranks = 3, .options = options}, [](Node& node) {
        WaitingKernel kernel;
        const LegacyBuffer local(mib);
        local.write(node.rank.index() == third ? Bytes(signal_bytes.begin(), signal_bytes.end())
                                               : Bytes(4));
        const LegacyBuffer scratch(mib);
        std::optional<Remote> source;
        if (node.rank.index() == third) {
            offer(node, local.address(), mib, importer);
        } else if (node.rank.index() == importer) {
            EXPECT_EQ(source.emplace(node, third).get(scratch.address(), mib), UCS_OK);
            kernel.start({.time_limit = 20s, .word = local.address(), .value = signal});
        }
        const size_t most = share_and_free_a_third(node, scratch);
        if (node.rank.index() == owner) {
            const LegacyBuffer half(most / 8 * 5);
            std::this_thread::sleep_for(1500ms); // NVML has been asked by then.
        }
        node.barrier();
        if (source) {
            EXPECT_EQ(source->get(local.address(), mib), UCS_OK);
            EXPECT_TRUE(kernel.finish());
        }
        node.barrier();
        if (node.rank.index() == owner) {
            EXPECT_NO_THROW(LegacyBuffer{most});
        }
        node.rank.barrier();
    });
}

TEST(FreesAlone, AnImporterWhoseKernelWaitsKeepsTheMemoryAndGoesOnCopying)
{
    expect_a_waiting_importer_to_keep_the_memory({});
}

TEST(FreesAlone, UnderMpsTheServersKernelsCountAsTheImporters)
{
    SKIP_UNLESS_SIMCUDA();
    expect_a_waiting_importer_to_keep_the_memory(with({{"SIMCUDA_MPS", "1"}}));
}

// With this time limit, a wait for the owner would outlast the test.
TEST_P(Frees, TheMemoryOfAStoppedOwnerIsRead)
{
    constexpr int buffers = 100;
    run({.options = with({{"UCX_CUDA_IPCX_TIMEOUT", "60min"}})}, {}, [](Node& node) {
        if (node.rank.index() == owner) {
            std::vector<std::unique_ptr<Checked>> sources;
            for (int seed = 0; seed < buffers; ++seed) {
                offer(node, sources.emplace_back(std::make_unique<Checked>(kib, seed))->address(),
                      kib);
            }
            node.barrier();
            node.barrier();
            return;
        }
        std::vector<PackedKey> keys(buffers);
        std::ranges::generate(keys, [&] { return PackedKey::receive(node.rank, owner); });
        Checked local(kib, buffers);
        node.barrier();
        node.rank.stop(owner);
        for (int seed = 0; seed < buffers; ++seed) {
            EXPECT_EQ(Remote(node.worker, node.ep(), keys[seed]).get(local.address(), kib), UCS_OK);
            local.expect_seed(seed);
            EXPECT_TRUE(local.is_as_expected());
        }
        node.rank.resume(owner);
        node.barrier();
    });
}

TEST(Cache, WithTheBuiltinsCacheOffNoMappingOutlivesItsKeys)
{
    run_nodes({.options = with({{"UCX_TLS", std::nullopt}, {"UCX_CUDA_IPC_CACHE", "n"}})},
              [](Node& node) {
                  for (const Memory kind : shareable_kinds) {
                      const Checked buffer(mib, 1, kind);
                      if (node.rank.index() == owner) {
                          offer(node, buffer.address(), mib);
                      } else {
                          get_until_direct(Remote(node), buffer.address(), mib);
                          EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 0; }))
                              << name_of(kind);
                      }
                      node.barrier();
                  }
              });
}

} // namespace
} // namespace ipcx::test
