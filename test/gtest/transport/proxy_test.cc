// Memory that cannot be mapped is copied by its owner.
#include "gtest/transport/fixture.h"

#include "rkey/packed_rkey.h"

#include <cstring>
#include <deque>
#include <future>

namespace ipcx::test {
namespace {

constexpr std::array unmappable_kinds{Memory::default_pool, Memory::managed, Memory::private_pool,
                                      Memory::private_vmm,  Memory::pinned,  Memory::pageable};

// Rank 0 gets and puts. Returns whether the proxy had every byte.
bool goes_by_proxy(const Node& node, Memory local, Memory remote, size_t size)
{
    SCOPED_TRACE(testing::Message()
                 << name_of(local) << " with " << name_of(remote) << ", " << size);
    const uint64_t proxied = counter("proxy_bytes");
    get_and_put(node, local, remote, size);
    return sum_of_both(node, counter("proxy_bytes") - proxied) == 2 * size;
}

// The owner keeps `target` until rank 0 has run `body`.
void with_target(const Node& node, const Checked& target,
                 const std::function<void(const Remote&)>& body)
{
    if (node.rank.index() == owner) {
        offer(node, target.address(), target.size());
    } else {
        body(Remote(node));
    }
    node.barrier();
}

TEST(Proxy, CarriesEveryKindThatCannotBeMappedAndMapsOnlySlots)
{
    for (const bool handles_errors : {false, true}) {
        run_nodes({}, {.error_handling = handles_errors}, [](Node& node) {
            for (const size_t size : {size_t{1}, 100 * kib + 1, mib + 1}) {
                for (const Memory remote : unmappable_kinds) {
                    for (const Memory local : {Memory::legacy, Memory::pool, Memory::default_pool,
                                               Memory::chunked_vmm}) {
                        EXPECT_TRUE(goes_by_proxy(node, local, remote, size));
                    }
                }
                for (const Memory local : {Memory::pinned, Memory::pageable, Memory::managed}) {
                    EXPECT_TRUE(goes_by_proxy(node, local, Memory::default_pool, size));
                }
                EXPECT_EQ(sum_of_both(node, counter("vmm_bytes")) != 0, size > mib);
            }
            EXPECT_EQ(counter("legacy_bytes") + counter("pool_bytes"), 0);
        });
    }
}

// UCP's cache merges such registrations, with flags much like a message's.
TEST(Proxy, ServesHostMemoryThatOverlapsAnEarlierRegistration)
{
    run_nodes({}, [](Node& node) {
        Checked buffer(4 * mib, node.rank.index(),
                       node.rank.index() == owner ? Memory::pageable : Memory::legacy);
        for (size_t size = mib; size <= buffer.size(); size *= 2) {
            if (node.rank.index() == owner) {
                offer(node, buffer.address(), size);
            } else {
                const uint64_t before = counter("proxy_bytes");
                EXPECT_EQ(Remote(node).get(buffer.address(), size), UCS_OK);
                EXPECT_EQ(counter("proxy_bytes") - before, size);
            }
            node.barrier();
        }
        buffer.expect_seed(owner);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

TEST(Proxy, TakesEveryRendezvousThatUcxWouldNotStageFaster)
{
    for (const bool handles_errors : {false, true}) {
        for (const RunOptions& options : {messages_are_got, messages_are_put}) {
            run_nodes({.options = options}, {.error_handling = handles_errors}, [&](Node& node) {
                for (const Memory kind :
                     {Memory::default_pool, Memory::private_vmm, Memory::managed}) {
                    for (const size_t size : {64 * kib, mib, 15 * mib}) {
                        const uint64_t before = counter("proxy_bytes");
                        pass_message(node, size, 1, kind, kind);
                        // With error handling, the shortest message of managed memory is eager.
                        const bool is_staged = kind != Memory::private_vmm &&
                                               size <= (handles_errors ? 64 * kib : mib);
                        EXPECT_EQ(sum_of_both(node, counter("proxy_bytes") - before),
                                  is_staged ? 0 : size)
                            << name_of(kind) << ", " << size;
                    }
                }
                EXPECT_TRUE(!on_simcuda() || simulator::resources().device_bytes < 128 * mib)
                    << "UCP has taken fragments";
            });
        }
    }
}

// UCXX sets this threshold.
TEST(Proxy, TakesShortMessagesTooWhereTheUserHasSetTheEagerLimit)
{
    for (const auto& [threshold, is_set] : {std::pair("8192", true),
                                            {"inter:auto,8k", true},
                                            {"intra:8k,inter:auto", true},
                                            {"inter:8k,auto", false},
                                            {"intra:auto,8k", false}}) {
        const size_t size = is_set ? 8 * kib : 0;
        SCOPED_TRACE(threshold);
        run_nodes({.options = with({{"UCX_RNDV_THRESH", threshold}})}, {.error_handling = true},
                  [&](Node& node) {
                      pass_message(node, 8 * kib, 1, Memory::default_pool, Memory::default_pool);
                      EXPECT_EQ(sum_of_both(node, counter("proxy_bytes")), size);
                  });
    }
}

// The process that has the default pool's memory makes the copy, whichever sends.
TEST(Proxy, IsNotNeededForAMessageWithOneBufferThatCanBeMapped)
{
    for (const bool handles_errors : {false, true}) {
        for (const RunOptions& options : {messages_are_got, messages_are_put}) {
            run_nodes({.options = options}, {.error_handling = handles_errors}, [](Node& node) {
                EXPECT_TRUE(pass_message(node, mib, 1, Memory::default_pool, Memory::legacy));
                EXPECT_TRUE(pass_message(node, mib, 2, Memory::legacy, Memory::default_pool));
                EXPECT_EQ(counter("proxy_bytes"), 0);
            });
        }
    }
}

TEST(Proxy, LongMessagesArriveBetweenAnyTwoKinds)
{
    run_nodes({}, [](Node& node) {
        using enum Memory;
        constexpr size_t size = 16 * mib + 5;
        for (const auto& [from, to] : {std::pair{default_pool, default_pool},
                                       {default_pool, legacy},
                                       {legacy, default_pool},
                                       {private_vmm, private_pool},
                                       {default_pool, pinned}}) {
            const uint64_t before = bytes_moved();
            pass_message(node, size, 1, from, to);
            EXPECT_GE(sum_of_both(node, bytes_moved() - before), size)
                << name_of(from) << " to " << name_of(to);
        }
        EXPECT_TRUE(!on_simcuda() || simulator::resources().device_bytes < 128 * mib)
            << "UCP has taken fragments";
    });
}

TEST(Proxy, WhatTheDriverRefusesGoesThroughTheHost)
{
    SKIP_UNLESS_SIMCUDA();
    for (const char* call : {"cuMemCreate", "cuMemImportFromShareableHandle"}) {
        run_nodes({}, [&](Node& node) {
            simulator::inject({call, CUDA_ERROR_OUT_OF_MEMORY, 1, true});
            EXPECT_TRUE(
                goes_by_proxy(node, Memory::default_pool, Memory::default_pool, 9 * mib + 3));
            EXPECT_NE(sum_of_both(node, simulator::fired_faults().count), 0);
            simulator::clear_faults();
        });
    }
}

// The process that copies out of the staging memory has its streams paused. The other one still
// gets one piece ahead.
TEST(Proxy, ThroughTheHostBothProcessesCopyAtOnce)
{
    SKIP_UNLESS_SIMCUDA();
    for (const bool is_put : {true, false}) {
        run_nodes({}, [&](Node& node) {
            simulator::inject({"cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY, 1, true});
            const bool owns = node.rank.index() == owner;
            const bool receives = owns == is_put;
            Checked buffer(3 * mib + 5, receives ? 1 : 2, Memory::default_pool);
            std::optional<Remote> remote;
            owns ? offer(node, buffer.address(), buffer.size()) : void(remote.emplace(node));
            std::optional<simulator::PausedStreams> paused;
            receives ? void(paused.emplace()) : void();
            node.barrier();
            auto watching = in_background([&] {
                if (receives) {
                    node.rank.receive<bool>(node.rank.other());
                    paused.reset();
                } else {
                    EXPECT_TRUE(eventually([] { return counter("bounce_bytes") == 2 * mib; }));
                    node.rank.send(node.rank.other(), true);
                }
            });
            if (!owns) {
                EXPECT_EQ(is_put ? remote->put(buffer.address(), buffer.size())
                                 : remote->get(buffer.address(), buffer.size()),
                          UCS_OK);
            }
            // A requester that is held up in a copy wakes no thread of the owner's.
            while (watching.wait_for(0s) != std::future_status::ready) {
                node.worker.progress();
            }
            node.barrier();
            buffer.expect_seed(2);
            EXPECT_TRUE(buffer.is_as_expected());
        });
    }
}

// The failure comes while the owner works on the next piece.
TEST(Proxy, AGetThroughTheHostThatFailsHalfwayHarmsNoLaterOne)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.messages = {"a GPU transfer failed"}}, [](Node& node) {
        simulator::inject({"cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY, 1, true});
        Checked buffer(4 * mib, node.rank.index(), Memory::default_pool);
        if (node.rank.index() == owner) {
            offer(node, buffer.address(), buffer.size());
        } else {
            const PackedKey key = PackedKey::receive(node.rank, owner);
            const Remote doomed(node.worker, node.worker.connect(node.address_of(owner)), key);
            simulator::inject({"cuMemcpy2DAsync", CUDA_ERROR_UNKNOWN, 2});
            EXPECT_NE(doomed.get(buffer.address(), buffer.size()), UCS_OK);
            EXPECT_EQ(Remote(node.worker, node.ep(), key).get(buffer.address(), buffer.size()),
                      UCS_OK);
        }
        node.barrier();
        buffer.expect_seed(owner);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

TEST(Proxy, AnOwnerOfHostMemoryNeedsNoContext)
{
    run_nodes({.makes_own_contexts = true}, [](Node& node) {
        if (node.rank.index() == owner) {
            Bytes target(mib);
            offer(node, reinterpret_cast<CUdeviceptr>(target.data()), mib);
            node.barrier();
            EXPECT_TRUE(same_bytes(target, random_bytes(mib, 1)));
            node.barrier();
            return;
        }
        const PrimaryContext context;
        const Checked source(mib, 1);
        EXPECT_EQ(Remote(node).put(source.address(), mib), UCS_OK);
        EXPECT_EQ(counter("proxy_bytes"), mib);
        node.barrier();
        node.barrier();
    });
}

TEST(Proxy, NeedsNoPrimaryContext)
{
    // The built-in cannot even pack a key then.
    run_scenario(
        {.options = with({{"UCX_TLS", "sm,cuda_copy,cuda_ipcx"}}), .makes_own_contexts = true},
        [](Rank& rank) {
            const OwnContext context;
            EXPECT_TRUE(goes_by_proxy(Node(rank), Memory::private_vmm, Memory::private_vmm, mib));
        });
}

// Each op reads what the one before has written, by every way in turn, with no flush between.
TEST(Proxy, OpsTakeEffectInTheOrderOfPostingAlsoBesideDirectOnes)
{
    run_nodes({}, [](Node& node) {
        constexpr size_t size = 300 * kib;
        const Checked unmappable(size, 2, Memory::default_pool);
        const Checked mappable(size, 3);
        if (node.rank.index() == owner) {
            offer(node, unmappable.address(), size);
            offer(node, mappable.address(), size);
            node.barrier();
            return;
        }
        const Remote by_proxy(node);
        const Remote direct(node);
        for (uint64_t seed = 10; seed < 20; ++seed) {
            const Checked first(size, seed, Memory::private_vmm);
            const Checked second(size, 4);
            const Checked third(size, 5, Memory::default_pool);
            Checked last(size, 6, Memory::default_pool);
            by_proxy.put_and_forget(first.address(), size);
            by_proxy.get_and_forget(second.address(), size);
            direct.put_and_forget(second.address(), size);
            direct.get_and_forget(third.address(), size);
            by_proxy.put_and_forget(third.address(1), size - 1);
            by_proxy.get_and_forget(last.address(), size - 1);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            last.expect(slice(random_bytes(size, seed), 1, size - 1));
            EXPECT_TRUE(last.is_as_expected());
        }
        node.barrier();
    });
}

TEST(Proxy, ScatteredBlocksOfManyBuffersArrive)
{
    run_nodes({}, [](Node& node) {
        constexpr size_t blocks = 5000;
        constexpr size_t block = 101;
        constexpr size_t buffers = 100; // More than one request holds.
        Checked target(blocks * 128, 1, Memory::pinned);
        const auto place = [](size_t index) { return index * 7 % blocks * 128; };
        with_target(node, target, [&](const Remote& remote) {
            std::deque<Checked> sources;
            for (size_t i = 0; i < buffers; ++i) {
                sources.emplace_back(block, i, i % 10 == 9 ? Memory::default_pool : Memory::legacy);
            }
            for (size_t i = 0; i < blocks; ++i) {
                remote.put_and_forget(sources[i < 3000 ? i / 30 : i % buffers].address(), block,
                                      place(i));
            }
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            EXPECT_EQ(counter("proxy_transfers"), blocks);
        });
        for (size_t i = 0; i < blocks && node.rank.index() == owner; ++i) {
            target.expect(random_bytes(block, i < 3000 ? i / 30 : i % buffers), place(i));
        }
        EXPECT_TRUE(target.is_as_expected());
    });
}

TEST(Proxy, TwoProcessesHelpEachOtherWithNoProgressCall)
{
    run_nodes({}, [](Node& node) {
        constexpr size_t size = 3 * mib;
        const Checked source(size, node.rank.index(), Memory::default_pool);
        Checked target(size, 9, Memory::default_pool);
        offer(node, target.address(), size);
        const Remote remote(node);
        node.barrier();
        remote.put_and_forget(source.address(), size);
        target.expect_seed(node.rank.other());
        EXPECT_TRUE(eventually([&] { return static_cast<bool>(target.is_as_expected()); }));
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        node.barrier();
    });
}

TEST(Proxy, AKeyDoesNotReachNewMemoryAtItsAddress)
{
    run_nodes({.messages = {"has freed the memory"}}, [](Node& node) {
        if (node.rank.index() == owner) {
            std::optional<PoolBuffer> buffer(std::in_place, 2 * mib, default_pool());
            const CUdeviceptr address = buffer->address();
            offer(node, address, mib);
            node.barrier();
            buffer.emplace(2 * mib, default_pool());
            EXPECT_EQ(buffer->address(), address);
            buffer->write(random_bytes(2 * mib, 2));
            node.barrier();
            node.barrier();
            EXPECT_TRUE(same_bytes(buffer->read(), random_bytes(2 * mib, 2)));
            return;
        }
        const Checked source(mib, 1);
        const Remote remote(node);
        EXPECT_EQ(remote.put(source.address(), mib), UCS_OK);
        node.barrier();
        node.barrier();
        EXPECT_EQ(remote.put(source.address(), mib), UCS_ERR_INVALID_ADDR);
        node.barrier();
    });
}

TEST(Proxy, AKeyThatWasWidenedIsRefused)
{
    run_nodes(
        {.messages = {"the key's owner cannot make the copy"}, .allows_other_messages = true},
        [](Node& node) {
            const Checked target(2 * kib, 2, Memory::private_vmm);
            if (node.rank.index() == owner) {
                offer(node, target.address(), kib);
            } else {
                PackedKey packed = PackedKey::receive(node.rank, owner);
                const Remote honest(node.worker, node.ep(), packed);
                EXPECT_EQ(honest.get(target.address(), kib), UCS_OK);
                PackedRkey key;
                std::memcpy(static_cast<void*>(&key), packed.own_part().data(), packed_key_size);
                key.bounds.length = key.token.span.length = 2 * kib;
                write_key(key, packed.own_part().data());
                const Checked source(2 * kib, 1);
                EXPECT_EQ(Remote(node.worker, node.ep(), packed).put(source.address(), 2 * kib),
                          UCS_ERR_INVALID_ADDR);
            }
            node.barrier();
            EXPECT_TRUE(target.is_as_expected());
        });
}

// The kernel would fault on the chunk, and take the owner's context along.
TEST(Proxy, AnUnmapWaitsForTheRequestThatUsesTheMemory)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = by_kernel}, [](Node& node) {
        if (node.rank.index() == importer) {
            Checked fetched(mib, 2);
            const Remote remote(node);
            node.barrier();
            EXPECT_EQ(remote.get(fetched.address(), mib), UCS_OK);
            fetched.expect_seed(1);
            EXPECT_TRUE(fetched.is_as_expected());
            node.barrier();
            return;
        }
        VmmBuffer range({2 * mib}, CU_MEM_HANDLE_TYPE_NONE);
        write_device(range.address(), random_bytes(mib, 1));
        offer(node, range.address(), mib);
        // After the request's check of the key, and before it posts.
        std::atomic<bool> has_begun{false};
        std::future<void> unmapped;
        const simulator::ScopedHook hook(
            "cuMemGetAccess", simcuda::Moment::after, [&](const char*) {
                if (!has_begun.exchange(true)) {
                    unmapped = std::async(std::launch::async, [&] { range.unmap_chunk(0); });
                    unmapped.wait_for(200ms);
                }
            });
        node.barrier();
        node.barrier();
        EXPECT_TRUE(has_begun);
    });
}

TEST(Proxy, AStoppedOwnerIsWaitedForAndHoldsUpNoOther)
{
    run_nodes({.ranks = 3, .options = with({{"UCX_CUDA_IPCX_TIMEOUT", "100ms"}})}, [](Node& node) {
        const Checked own(mib, node.rank.index(), Memory::default_pool);
        if (node.rank.index() != 0) {
            offer(node, own.address(), mib, 0);
            node.barrier();
            node.barrier();
            return;
        }
        const Remote stopped(node, 1);
        const Remote running(node, 2);
        Checked late(mib, 7, Memory::default_pool);
        Checked soon(mib, 8, Memory::default_pool);
        node.barrier();
        node.rank.stop(1);
        ucs_status_ptr_t request = stopped.post_get(late.address(), mib);
        EXPECT_EQ(running.get(soon.address(), mib), UCS_OK);
        soon.expect_seed(2);
        EXPECT_TRUE(soon.is_as_expected());
        EXPECT_FALSE(eventually(
            [&] {
                node.worker.progress();
                return ucp_request_check_status(request) != UCS_INPROGRESS;
            },
            400ms));
        node.rank.resume(1);
        EXPECT_EQ(node.worker.wait(request), UCS_OK);
        late.expect_seed(1);
        EXPECT_TRUE(late.is_as_expected());
        node.barrier();
    });
}

TEST(Proxy, AKeyThatIsUnpackedWithoutAContextIsMappedOnceThereIsOne)
{
    run_nodes({.makes_own_contexts = true, .checks_for_leaks = false}, [](Node& node) {
        if (node.rank.index() == owner) {
            const PrimaryContext context;
            with_target(node, Checked(mib, 1), {});
            return;
        }
        const Remote remote(node);
        Bytes fetched(mib);
        EXPECT_EQ(remote.get(reinterpret_cast<CUdeviceptr>(fetched.data()), mib), UCS_OK);
        EXPECT_TRUE(same_bytes(fetched, random_bytes(mib, 1)));
        // Long enough for the first try in the background to fail.
        EXPECT_FALSE(eventually(
            [&] {
                EXPECT_EQ(remote.get(reinterpret_cast<CUdeviceptr>(fetched.data()), kib), UCS_OK);
                return counter("mapped_regions") != 0;
            },
            400ms));
        const PrimaryContext context;
        get_until_direct(remote, Checked(mib, 2).address(), mib);
        node.barrier();
    });
}

TEST(Proxy, AKeyThatIsUnpackedWhileItsOwnerIsStoppedIsMappedOnceItRuns)
{
    run_nodes({.options = with({{"UCX_CUDA_IPCX_TIMEOUT", "200ms"}})}, [](Node& node) {
        const Checked source(mib, 1, Memory::pool);
        if (node.rank.index() == owner) {
            with_target(node, source, {});
            return;
        }
        const PackedKey key = PackedKey::receive(node.rank, owner);
        node.rank.stop(owner);
        const Remote remote(node.worker, node.ep(), key);
        EXPECT_EQ(counter("fallbacks_timed_out"), 1);
        node.rank.resume(owner);
        get_until_direct(remote, source.address(), mib);
        EXPECT_TRUE(source.is_as_expected());
        node.barrier();
    });
}

TEST(Proxy, TheFirstTransferWaitsForNoMappingOfManyChunks)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        if (node.rank.index() == owner) {
            const VmmBuffer range(std::vector(100, 2 * mib));
            write_device(range.address(), random_bytes(mib, 1));
            offer(node, range.address(), range.size());
            node.barrier();
            return;
        }
        std::atomic<bool> may_map{false};
        const simulator::ScopedHook hook(
            "cuMemImportFromShareableHandle", simcuda::Moment::before,
            [&](const char*) { EXPECT_TRUE(eventually([&] { return may_map.load(); })); });
        const Remote remote(node);
        Checked fetched(mib, 2);
        EXPECT_EQ(remote.get(fetched.address(), mib), UCS_OK);
        fetched.expect_seed(1);
        EXPECT_TRUE(fetched.is_as_expected());
        may_map = true;
        get_until_direct(remote, fetched.address(), mib);
        node.barrier();
    });
}

TEST(Proxy, AnOwnerThatDiesGivesAnError)
{
    RunOptions options;
    options.ranks[owner].ending = Ending::killed;
    run_nodes({.options = options}, {.error_handling = true}, [](Node& node) {
        const Checked own(mib, node.rank.index(), Memory::default_pool);
        if (node.rank.index() == owner) {
            offer(node, own.address(), mib);
            node.barrier();
            Rank::wait_to_be_killed();
        }
        const Remote remote(node);
        node.barrier();
        node.rank.stop(owner);
        ucs_status_ptr_t request = remote.post_get(own.address(), mib);
        node.worker.progress();
        node.rank.kill(owner);
        EXPECT_NE(node.worker.wait(request), UCS_OK);
        EXPECT_TRUE(own.is_as_expected());
        EXPECT_TRUE(
            eventually(node.worker, [&] { return node.worker.failure_of(node.ep()) != UCS_OK; }));
    });
}

} // namespace
} // namespace ipcx::test
