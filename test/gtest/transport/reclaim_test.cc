// Memory comes back when its owner frees it or dies, and closing it harms nobody.
#include "gtest/transport/fixture.h"

#include <dlfcn.h>

#include <deque>

namespace ipcx::test {
namespace {

// Of the GPU, what its other users and its contexts may move meanwhile.
constexpr size_t slack = 24 * mib;

bool mapped_regions_become(uint64_t regions)
{
    return eventually([&] { return counter("mapped_regions") == regions; });
}

bool memory_is_back(size_t free_before)
{
    return eventually([&] { return free_device_memory() + slack >= free_before; });
}

// Makes ipcx and UCX take what they keep for good.
size_t free_memory_after_warming_up(const Node& node)
{
    EXPECT_TRUE(pass_message(node, 5 * mib, 1, Memory::vmm, Memory::vmm));
    node.barrier();
    const size_t free = free_device_memory();
    node.barrier();
    return free;
}

// The importer holds its key and has a transfer that it has never seen end.
void expect_return_without_progress(Node& node, Memory kind)
{
    SCOPED_TRACE(name_of(kind));
    constexpr size_t size = 256 * mib;
    const LegacyBuffer local(mib);
    const size_t free = free_memory_after_warming_up(node);
    if (node.rank.index() == owner) {
        std::unique_ptr<Buffer> buffer = allocate(kind, size);
        buffer->write(random_bytes(mib, 1));
        offer(node, buffer->address(), size);
        node.barrier();
        node.rank.barrier();
        EXPECT_LT(free_device_memory() + size, free + slack);
        buffer.reset();
        EXPECT_TRUE(memory_is_back(free));
        node.withdraw_offers();
        node.rank.barrier();
        return;
    }
    // A VMM range's failure comes from its owner, and so fails the endpoint.
    ucp_ep_h ep = node.worker.connect(node.address_of(owner));
    const Remote remote(node.worker, ep, map_in_advance(ep, PackedKey::receive(node.rank, owner)));
    EXPECT_EQ(remote.get(local.address(), kib), UCS_OK);
    node.barrier();
    local.write(Bytes(mib));
    ucs_status_ptr_t request = remote.post_get(local.address(), mib);
    EXPECT_TRUE(eventually([&] { return local.read() == random_bytes(mib, 1); }));
    node.rank.barrier();
    node.rank.barrier();
    EXPECT_EQ(node.worker.wait(request), UCS_OK);
    EXPECT_EQ(remote.get(local.address(), mib), UCS_ERR_INVALID_ADDR);
}

const std::vector<std::string> freed_key{"the key's owner has freed the memory"};

TEST(ReclaimAlone, EveryKindComesBackWhileTheImporterHoldsItsKeyAndSleeps)
{
    run_nodes({.options = with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", "0"}, {"UCX_TLS", std::nullopt}}),
               .messages = freed_key},
              [](Node& node) {
                  for (const Memory kind : shareable_kinds) {
                      expect_return_without_progress(node, kind);
                  }
              });
}

// A program that is built for per-thread default streams frees in this way, and UCM does not hook
// it.
TEST(Reclaim, AFreeThatNoHookReportsIsFound)
{
    run_nodes({.options = with({{"UCX_MEMTYPE_CACHE", "n"}}), .messages = freed_key},
              [](Node& node) {
                  if (node.rank.index() == owner) {
                      const auto free = reinterpret_cast<decltype(&cuMemFreeAsync)>(
                          dlsym(RTLD_DEFAULT, "cuMemFreeAsync_ptsz"));
                      const Pool pool;
                      const PoolBuffer kept(mib, pool.get());
                      CUdeviceptr address = 0;
                      ASSERT_CU_OK(cuMemAllocFromPoolAsync(&address, mib, pool.get(), nullptr));
                      ASSERT_CU_OK(cuCtxSynchronize());
                      offer(node, kept.address(), mib);
                      offer(node, address, mib);
                      node.barrier();
                      EXPECT_CU_OK(free(address, nullptr));
                      EXPECT_CU_OK(cuCtxSynchronize());
                      node.barrier();
                      return;
                  }
                  const LegacyBuffer local(kib);
                  const Remote kept(node);
                  const Remote freed(node);
                  EXPECT_EQ(counter("mapped_regions"), 2);
                  node.barrier();
                  EXPECT_TRUE(mapped_regions_become(1));
                  EXPECT_EQ(freed.get(local.address(), kib), UCS_ERR_INVALID_ADDR);
                  EXPECT_EQ(kept.get(local.address(), kib), UCS_OK);
                  node.barrier();
              });
}

TEST(ReclaimAlone, ByDefaultGrowingBuffersHoldOneRoundAndALargeOneMakesRoomAtOnce)
{
    run_nodes({.options = messages_are_got}, [](Node& node) {
        const LegacyBuffer local(kib);
        const size_t free = free_memory_after_warming_up(node);
        const auto round = [&](size_t size) {
            if (node.rank.index() == owner) {
                const LegacyBuffer buffer(size);
                EXPECT_EQ(node.send(buffer.address(), kib), UCS_OK);
            } else {
                EXPECT_EQ(node.receive(local.address(), kib), UCS_OK);
            }
        };
        for (size_t size = 64 * mib; size <= 640 * mib; size += 64 * mib) {
            round(size);
            node.barrier();
            EXPECT_GE(free_device_memory() + size + slack, free)
                << "after " << size / mib << " MiB";
            node.barrier();
        }
        // Nothing lies between one free and the next allocation.
        for (int again = 0; again < 3; ++again) {
            round(free / 10 * 6);
        }
    });
}

// The importer launches kernels without a pause, so NVML never shows it idle. Rank 1 sends from
// most of the GPU's memory, frees that, and runs `body` with the size.
void beside_a_busy_importer(const Node& node, const std::function<void(size_t size)>& body)
{
    const LegacyBuffer local(kib);
    const size_t size = free_memory_after_warming_up(node) / 10 * 6 / (2 * mib) * (2 * mib);
    if (node.rank.index() == owner) {
        std::optional<LegacyBuffer> buffer(size);
        EXPECT_EQ(node.send(buffer->address(), kib), UCS_OK);
        node.barrier();
        buffer.reset();
        body(size);
        node.barrier();
        return;
    }
    WaitingKernel kernel;
    EXPECT_EQ(node.receive(local.address(), kib), UCS_OK);
    std::atomic<bool> goes_on{true};
    auto computing = in_background([&] {
        while (goes_on) {
            kernel.start({.time_limit = 20ms});
            EXPECT_CU_OK(cuStreamSynchronize(kernel.stream()));
        }
    });
    node.barrier();
    node.barrier();
    goes_on = false;
}

TEST(ReclaimAlone, ARefusedAllocationGetsTheMemoryFromABusyImporter)
{
    for (const Memory kind :
         {Memory::legacy, Memory::default_pool, Memory::private_pool, Memory::private_vmm}) {
        SCOPED_TRACE(name_of(kind));
        run_nodes({.options = messages_are_got, .checks_for_leaks = false}, [&](Node& node) {
            beside_a_busy_importer(node,
                                   [&](size_t size) { EXPECT_NO_THROW(allocate(kind, size)); });
        });
    }
}

// The importer has begun to close the mapping for another reason, and that waits for its kernel.
TEST(ReclaimAlone, ARefusedAllocationWaitsForAClosingThatIsUnderWay)
{
    RunOptions options = messages_are_got;
    options.environment["UCX_CUDA_IPCX_RECLAIM_THRESH"] = "0";
    options.environment["UCX_CUDA_IPCX_TIMEOUT"] = "20s";
    run_nodes({.options = options, .checks_for_leaks = false}, [](Node& node) {
        const LegacyBuffer local(kib);
        const size_t size = free_memory_after_warming_up(node) / 10 * 6;
        if (node.rank.index() == owner) {
            std::optional<LegacyBuffer> buffer(size);
            EXPECT_EQ(node.send(buffer->address(), kib), UCS_OK);
            node.barrier();
            buffer.reset();
            EXPECT_NO_THROW(buffer.emplace(size));
        } else {
            WaitingKernel kernel;
            EXPECT_EQ(node.receive(local.address(), kib), UCS_OK);
            kernel.start({.time_limit = 1500ms});
            node.barrier();
            EXPECT_CU_OK(cuStreamSynchronize(kernel.stream()));
        }
        node.barrier();
    });
}

TEST(ReclaimAlone, NoImporterIsStalledForAnAllocationThatWouldFailAnywayOrWithInf)
{
    for (const bool is_inf : {false, true}) {
        RunOptions options = messages_are_got;
        options.environment["UCX_CUDA_IPCX_RECLAIM_THRESH"] = is_inf ? "inf" : "auto";
        run_nodes({.options = options}, [&](Node& node) {
            beside_a_busy_importer(node, [&](size_t size) {
                CUdeviceptr address = 0;
                EXPECT_EQ(cuMemAlloc(&address, is_inf ? size : 2 * size), CUDA_ERROR_OUT_OF_MEMORY);
                EXPECT_LT(free_device_memory(), size);
            });
        });
    }
}

TEST(ReclaimAlone, DeadMappingsGoWhenTheGpuFillsUpLater)
{
    run_nodes({.options = messages_are_got}, [](Node& node) {
        const LegacyBuffer local(kib);
        const size_t free = free_memory_after_warming_up(node);
        if (node.rank.index() == importer) {
            EXPECT_EQ(node.receive(local.address(), kib), UCS_OK);
            node.rank.barrier();
            EXPECT_EQ(counter("mapped_regions"), 1);
            node.rank.barrier();
            EXPECT_TRUE(mapped_regions_become(0));
            node.rank.barrier();
            return;
        }
        EXPECT_EQ(node.send(LegacyBuffer(free / 10 * 3).address(), kib), UCS_OK);
        node.rank.barrier();
        node.rank.barrier();
        const LegacyBuffer unshared(free / 10 * 6);
        node.rank.barrier();
    });
}

TEST(ReclaimAlone, AKilledPeerIsNoticedAndItsMemoryComesBack)
{
    constexpr int bystander = 2;
    constexpr size_t size = 128 * mib;
    Scenario scenario{.ranks = 3};
    scenario.options.ranks[owner].ending = Ending::killed;
    // Shared memory notices nothing by itself for 20 s, so what is told comes from ipcx.
    scenario.options.environment = {{"UCX_TLS", "self,sm,cuda_copy,cuda_ipcx"},
                                    {"UCX_MM_ERROR_HANDLING", "y"},
                                    {"UCX_NET_DEVICES", std::nullopt}};
    run_nodes(scenario, {.error_handling = true}, [](Node& node) {
        const Checked own(mib, node.rank.index());
        if (node.rank.index() == owner) {
            node.rank.receive<char>(importer);
            std::vector<std::unique_ptr<Buffer>> buffers;
            for (const Memory kind : shareable_kinds) {
                offer(node, buffers.emplace_back(allocate(kind, size))->address(), size, importer);
            }
            Rank::wait_to_be_killed();
        }
        if (node.rank.index() == bystander) {
            offer(node, own.address(), mib, importer);
            node.rank.barrier();
            return;
        }
        Checked local(mib, 5);
        const Remote alive(node, bystander);
        EXPECT_EQ(alive.get(local.address(), mib), UCS_OK);
        const size_t free = free_device_memory();
        node.rank.send(owner, 'x');
        std::deque<Remote> keys;
        std::vector<ucs_status_ptr_t> in_flight;
        for (size_t i = 0; i < shareable_kinds.size(); ++i) {
            in_flight.push_back(keys.emplace_back(node, owner).post_put(own.address(), mib));
        }
        node.rank.kill(owner);

        EXPECT_TRUE(memory_is_back(free - size)) << "with no progress call";
        // Its cudaMalloc memory is in nobody's way, and waits for a free here.
        allocate(Memory::legacy, mib).reset();
        EXPECT_TRUE(memory_is_back(free));
        EXPECT_EQ(keys.front().put(own.address(), kib), UCS_ERR_CONNECTION_RESET);
        for (ucs_status_ptr_t request : in_flight) {
            EXPECT_NE(node.worker.wait(request), UCS_INPROGRESS);
        }
        EXPECT_TRUE(eventually(node.worker,
                               [&] { return node.worker.failure_of(node.ep(owner)) != UCS_OK; }));
        EXPECT_EQ(node.worker.failure_of(node.ep(owner)), UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(node.worker.failure_of(node.ep(bystander)), UCS_OK);
        EXPECT_EQ(alive.get(local.address(), mib), UCS_OK);
        local.expect_seed(bystander);
        EXPECT_TRUE(local.is_as_expected());
        EXPECT_TRUE(mapped_regions_become(1));
        node.rank.barrier();
    });
}

TEST(Reclaim, ASleepingOwnerHearsOfItsImportersDeath)
{
    Scenario scenario{.options = with({{"UCX_TLS", "self,sm,cuda_copy,cuda_ipcx"},
                                       {"UCX_MM_ERROR_HANDLING", "y"},
                                       {"UCX_NET_DEVICES", std::nullopt}})};
    scenario.options.ranks[importer].ending = Ending::killed;
    run_nodes(scenario, {.error_handling = true}, [](Node& node) {
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, mib));
        if (node.rank.index() == importer) {
            Rank::wait_to_be_killed();
        }
        node.rank.kill(importer);
        EXPECT_TRUE(eventually(node.worker, [&] {
            return node.worker.failure_of(node.ep()) == UCS_ERR_CONNECTION_RESET;
        }));
    });
}

TEST(Reclaim, APeerWithTheSamePidAndAddressesIsANewPeer)
{
    // Ranks 1 and 2 are both pid 1, and were forked with the same address space.
    Scenario scenario{.ranks = 3,
                      .options = {.environment = {{"UCX_TLS", "self,tcp,cuda_copy,cuda_ipcx"}},
                                  .pid_namespaces = true}};
    scenario.options.ranks[1].ending = Ending::killed;
    run_scenario(scenario, [](Rank& rank) {
        // Before UCX starts a thread, whose own mappings would race with these for addresses.
        const Checked in_vmm(mib, rank.index(), Memory::vmm);
        const Checked in_pool(mib, rank.index(), Memory::pool);
        Node node(rank, {.error_handling = true});
        if (node.rank.index() != importer) {
            offer(node, in_vmm.address(), mib, importer);
            offer(node, in_pool.address(), mib, importer);
            if (node.rank.index() == 1) {
                Rank::wait_to_be_killed();
            }
            node.barrier();
            return;
        }
        std::deque<Remote> keys;
        for (const int peer : {1, 2}) {
            for (int kind = 0; kind < 2; ++kind) {
                Checked local(mib, 5);
                local.expect_seed(peer);
                EXPECT_EQ(keys.emplace_back(node, peer).get(local.address(), mib), UCS_OK);
                EXPECT_TRUE(local.is_as_expected());
            }
            if (peer == 1) {
                node.rank.kill(peer);
            }
        }
        EXPECT_EQ(keys[1].address(), keys[3].address());
        EXPECT_EQ(bytes_moved(), 4 * mib);
        node.barrier();
    });
}

// After the buffer the owner frees two VMM buffers, one at a time. Once the second is closed, the
// reclaimer has ended a round that knew of the buffer, and has begun whatever it would do.
TEST(Reclaim, AKernelThatWaitsOnATransferIsNotDeadlockedByAPeersFree)
{
    run_nodes({.options = messages_are_got}, [](Node& node) {
        constexpr uint32_t signal = 77;
        const LegacyBuffer word(mib);
        if (node.rank.index() == owner) {
            word.write(std::bit_cast<std::array<uint8_t, 4>>(signal));
            EXPECT_EQ(node.send(word.address(), mib), UCS_OK);
            for (const Memory kind : shareable_kinds) {
                std::array doomed{allocate(kind, 4 * mib), allocate(Memory::vmm, 4 * mib),
                                  allocate(Memory::vmm, 4 * mib)};
                for (const auto& buffer : doomed) {
                    offer(node, buffer->address(), mib);
                }
                for (auto& buffer : doomed) {
                    node.barrier();
                    buffer.reset();
                }
                EXPECT_EQ(node.send(word.address(), mib), UCS_OK);
            }
            return;
        }
        WaitingKernel kernel;
        EXPECT_EQ(node.receive(word.address(), mib), UCS_OK);
        for (const Memory kind : shareable_kinds) {
            SCOPED_TRACE(name_of(kind));
            for (int buffer = 0; buffer < 3; ++buffer) {
                EXPECT_EQ(mapped_remote(node).get(word.address(), mib), UCS_OK);
            }
            word.write(Bytes(4));
            kernel.start({.word = word.address(), .value = signal});
            uint64_t regions = counter("mapped_regions");
            node.barrier();
            regions -= kind == Memory::legacy ? 0 : 1;
            for (int witness = 0; witness < 2; ++witness) {
                node.barrier();
                EXPECT_TRUE(mapped_regions_become(--regions));
            }
            EXPECT_EQ(node.receive(word.address(), mib), UCS_OK);
            EXPECT_TRUE(kernel.finish());
        }
    });
}

// The owner frees a VMM buffer, the witness, after the legacy one. Once the witness is closed, the
// importer has heard of both frees. Polling with gets would not do: a get that the free overtakes
// fails its endpoint, and all mappings close with that.
TEST(Reclaim, DeadLegacyMappingsWaitForTheProcesssOwnSynchronousFree)
{
    for (const char* threshold : {"auto", "INF", "100 MiB"}) {
        run_nodes(
            {.options = with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", threshold}}), .messages = freed_key},
            [](Node& node) {
                const LegacyBuffer local(kib);
                if (node.rank.index() == owner) {
                    std::array doomed{allocate(Memory::legacy, 8 * mib),
                                      allocate(Memory::vmm, 4 * mib)};
                    for (const auto& buffer : doomed) {
                        offer(node, buffer->address(), kib);
                    }
                    node.barrier();
                    for (auto& buffer : doomed) {
                        buffer.reset();
                    }
                    return;
                }
                WaitingKernel kernel;
                const Stream stream;
                std::optional<LegacyBuffer> freed_last(4 * mib);
                CUdeviceptr freed_first = 0;
                ASSERT_CU_OK(cuMemAlloc(&freed_first, 4 * mib));
                const Remote remote(node);
                const Remote witness = mapped_remote(node);
                EXPECT_EQ(counter("mapped_regions"), 2);
                node.barrier();
                EXPECT_TRUE(mapped_regions_become(1));
                EXPECT_EQ(remote.get(local.address(), kib), UCS_ERR_INVALID_ADDR);

                kernel.start();
                EXPECT_CU_OK(cuMemFreeAsync(freed_first, stream.get()));
                EXPECT_TRUE(kernel.finish()) << "cuMemFreeAsync has waited for the kernel";
                EXPECT_CU_OK(cuStreamSynchronize(stream.get()));
                EXPECT_EQ(counter("mapped_regions"), 1);
                freed_last.reset();
                EXPECT_EQ(counter("mapped_regions"), 0);
            });
    }
}

TEST(Reclaim, AStoppedImporterDelaysNoFree)
{
    const RunOptions options = with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", "0"},
                                     {"UCX_LOG_LEVEL", "debug"},
                                     {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"}});
    const RunResult result = run_nodes({.options = options}, [](Node& node) {
        constexpr size_t count = 20;
        const LegacyBuffer local(kib);
        if (node.rank.index() == importer) {
            for (size_t i = 0; i < 2 * count; ++i) {
                EXPECT_EQ(mapped_remote(node).get(local.address(), kib), UCS_OK);
            }
            node.barrier();
            node.barrier();
            EXPECT_TRUE(mapped_regions_become(0));
            return;
        }
        const Pool pool;
        std::vector<std::unique_ptr<Buffer>> pooled;
        std::vector<std::unique_ptr<Buffer>> others;
        for (size_t i = 0; i < count; ++i) {
            pooled.push_back(std::make_unique<PoolBuffer>(mib, pool.get()));
            others.push_back(allocate(i % 2 == 0 ? Memory::vmm : Memory::legacy, 2 * mib));
            offer(node, pooled.back()->address(), kib);
            offer(node, others.back()->address(), kib);
        }
        node.barrier();
        node.rank.stop(importer);
        pooled.clear();
        others.clear();
        node.rank.resume(importer);
        node.barrier();
    });
    EXPECT_NE(count_of(result.output[owner], "without an importer: the peer is stopped"), 0);
    EXPECT_EQ(count_of(result.output[owner], "without an importer: the peer does not answer"), 0);
}

TEST(Reclaim, TransfersInFlightFinishFirstAndQueuedOnesFail)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes(
        {.options = with({{"UCX_CUDA_IPCX_ENGINE", "kernel"}, {"UCX_CUDA_IPCX_TIMEOUT", "200ms"}}),
         .messages = freed_key},
        [](Node& node) {
            if (node.rank.index() == owner) {
                {
                    const Checked buffer(mib, 1, Memory::pool);
                    offer(node, buffer.address(), mib);
                    node.rank.barrier();
                }
                node.rank.barrier();
                return;
            }
            const Remote remote(node);
            Checked in_flight(mib, 2);
            // The driver copies from read-only memory, and that has to wait for the kernel.
            const VmmBuffer queued({2 * mib});
            const CUmemAccessDesc reading = device_access(0, CU_MEM_ACCESS_FLAGS_PROT_READ);
            ASSERT_CU_OK(cuMemSetAccess(queued.address(), 2 * mib, &reading, 1));
            std::optional<simulator::PausedStreams> paused(std::in_place);
            ucs_status_ptr_t first = remote.post_get(in_flight.address(), mib);
            ucs_status_ptr_t second = remote.post_put(queued.address(), 4);
            node.rank.barrier();
            node.rank.barrier();
            EXPECT_TRUE(eventually([&] {
                ucs_status_ptr_t request = remote.post_put(queued.address(), 4);
                if (UCS_PTR_IS_PTR(request)) {
                    ucp_request_free(request);
                }
                return UCS_PTR_IS_ERR(request);
            }));
            EXPECT_EQ(counter("mapped_regions"), 1);
            paused.reset();
            EXPECT_TRUE(mapped_regions_become(0));
            EXPECT_EQ(node.worker.wait(first), UCS_OK);
            EXPECT_EQ(node.worker.wait(second), UCS_ERR_INVALID_ADDR);
            in_flight.expect_seed(1);
            EXPECT_TRUE(in_flight.is_as_expected());
        });
}

TEST(Reclaim, APointerKeepsItsMappingForAsLongAsItsKey)
{
    run_nodes({.options = with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", "0"}})}, [](Node& node) {
        for (const Memory kind : shareable_kinds) {
            if (node.rank.index() == owner) {
                {
                    const Checked buffer(mib, 1, kind);
                    offer(node, buffer.address(), mib);
                    node.barrier();
                }
                node.barrier();
                continue;
            }
            std::optional<Remote> remote(std::in_place, node);
            void* pointer = nullptr;
            EXPECT_EQ(ucp_rkey_ptr(remote->key(), remote->address() + mib, &pointer),
                      UCS_ERR_INVALID_ADDR);
            ASSERT_EQ(ucp_rkey_ptr(remote->key(), remote->address() + 5, &pointer), UCS_OK);
            const Bytes expected = random_bytes(mib, 1);
            const auto seen = [&] {
                return read_device(reinterpret_cast<CUdeviceptr>(pointer), mib - 5);
            };
            EXPECT_TRUE(same_bytes(seen(), std::span(expected).subspan(5))) << name_of(kind);
            node.barrier();
            node.barrier();
            EXPECT_EQ(counter("mapped_regions"), 1);
            remote.reset();
            EXPECT_TRUE(mapped_regions_become(0));
        }
    });
}

class Limits : public testing::TestWithParam<Environment> {};

INSTANTIATE_TEST_SUITE_P(Reclaim, Limits,
                         testing::Values(Environment{{"UCX_CUDA_IPCX_CACHE_MAX_REGIONS", "3"}},
                                         Environment{{"UCX_CUDA_IPCX_CACHE_MAX_SIZE", "6 mb"}}),
                         [](const auto& limit) { return limit.index == 0 ? "regions" : "bytes"; });

TEST_P(Limits, TheLeastRecentlyUsedGoesFirstAndNeverOneInUse)
{
    run_nodes({.options = with(GetParam())}, [](Node& node) {
        constexpr size_t size = 2 * mib;
        const std::array kinds{Memory::vmm, Memory::legacy, Memory::pool, Memory::legacy,
                               Memory::vmm};
        if (node.rank.index() == owner) {
            std::vector<std::unique_ptr<Buffer>> buffers;
            for (const Memory kind : kinds) {
                buffers.push_back(allocate(kind, size));
                buffers.back()->write(random_bytes(kib, buffers.size() - 1));
                offer(node, buffers.back()->address(), size);
            }
            node.barrier();
            return;
        }
        std::vector<PackedKey> keys;
        while (keys.size() < kinds.size()) {
            keys.push_back(PackedKey::receive(node.rank, owner));
        }
        const LegacyBuffer local(kib);
        const auto read = [&](const Remote& remote, size_t index) {
            EXPECT_EQ(remote.get(local.address(), kib), UCS_OK);
            EXPECT_TRUE(same_bytes(local.read(), random_bytes(kib, index)));
        };
        const Remote held(node.worker, node.ep(), map_in_advance(node.ep(), keys[0]));
        std::string misses;
        for (const size_t index : {1, 2, 1, 3, 1, 2, 4, 2, 1}) {
            const uint64_t before = counter("cache_misses");
            read(Remote(node.worker, node.ep(), map_in_advance(node.ep(), keys[index])), index);
            misses += counter("cache_misses") == before ? '-' : 'm';
            EXPECT_LE(counter("mapped_regions"), 3);
        }
        EXPECT_EQ(misses, "mm-m-mm-m");
        read(held, 0);
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
