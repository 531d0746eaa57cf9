// The proxy is safe wherever something ends: a registration, an endpoint, a buffer or a process.
#include "gtest/transport/fixture.h"

#include <poll.h>
#include <sys/mman.h>

#include <cstring>
#include <deque>

namespace ipcx::test {
namespace {

class ProxyEnds : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(ProxyEnds);

// The owner takes its host memory back after the first put, and calls progress no more.
void put_after_the_unmap(const Node& node, size_t size, bool releases_memory)
{
    constexpr int protection = PROT_READ | PROT_WRITE;
    if (node.rank.index() == importer) {
        const Checked source(size, 1);
        const Remote remote(node);
        EXPECT_EQ(remote.put(source.address(), size), UCS_OK);
        node.barrier();
        node.rank.barrier();
        EXPECT_EQ(remote.put(source.address(), size), UCS_ERR_INVALID_ADDR);
        node.rank.barrier();
        return;
    }
    void* const pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    offer(node, reinterpret_cast<CUdeviceptr>(pages), size);
    node.barrier();
    node.withdraw_offers();
    if (releases_memory) {
        ASSERT_EQ(mmap(pages, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                  pages);
    }
    std::memset(pages, 0, size);
    node.rank.barrier();
    node.rank.barrier();
    EXPECT_TRUE(same_bytes(std::span(static_cast<const uint8_t*>(pages), size), Bytes(size)));
    munmap(pages, size);
}

TEST(Proxy, NothingIsWrittenAfterUcpMemUnmap)
{
    for (const size_t size : {4 * kib, mib}) {
        for (const bool releases_memory : {false, true}) {
            run_nodes({.messages = {"withdrawn the key"}}, {.error_handling = true},
                      [&](Node& node) { put_after_the_unmap(node, size, releases_memory); });
        }
    }
}

TEST(Proxy, NothingIsWrittenAfterAnUnmapThatComesAmidPuts)
{
    run_nodes({.messages = {"withdrawn the key"}, .allows_other_messages = true}, [](Node& node) {
        constexpr size_t size = 4 * mib;
        if (node.rank.index() == importer) {
            const Checked source(size, 1);
            const Remote remote(node);
            EXPECT_TRUE(eventually([&] { return remote.put(source.address(), size) != UCS_OK; }));
            node.rank.barrier();
            return;
        }
        const PinnedBuffer target(size);
        auto* const bytes = static_cast<uint8_t*>(target.pointer());
        std::memset(bytes, 0, size);
        offer(node, target.address(), size);
        EXPECT_TRUE(eventually(node.worker, [&] { return counter("vmm_bytes") > 2 * size; }));
        node.withdraw_offers();
        std::memset(bytes, 0, size);
        node.rank.barrier();
        EXPECT_TRUE(same_bytes(std::span(bytes, size), Bytes(size)));
    });
}

uint64_t copy_calls()
{
    return simulator::call_count("cuLaunchKernel") + simulator::call_count("cuMemcpyAsync") +
           simulator::call_count("cuMemcpyDtoHAsync");
}

// The importer's side of the next two tests. Its get sets the proxy up.
void put_when_told(const Node& node)
{
    const Checked source(mib, 1);
    const Remote remote(node);
    EXPECT_EQ(remote.get(LegacyBuffer(mib).address(), mib), UCS_OK);
    node.barrier();
    node.rank.receive<bool>(owner);
    EXPECT_EQ(remote.put(source.address(), mib), UCS_OK);
    node.rank.barrier();
}

// ucp_mem_unmap finds the owner's copy on a stream that does not move.
TEST(Proxy, AnUnmapOfHostMemoryWaitsForTheCopyThatIsRunning)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        if (node.rank.index() == importer) {
            put_when_told(node);
            return;
        }
        const PinnedBuffer target(mib);
        offer(node, target.address(), mib);
        node.barrier();
        EXPECT_TRUE(eventually(patches_are_in_place));
        std::optional<simulator::PausedStreams> paused(std::in_place);
        const uint64_t before = copy_calls();
        node.rank.send(importer, true);
        EXPECT_TRUE(eventually([&] { return copy_calls() != before; }));
        auto unmapped = in_background([&] { node.withdraw_offers(); });
        EXPECT_EQ(unmapped.wait_for(200ms), std::future_status::timeout);
        paused.reset();
        unmapped.get();
        EXPECT_TRUE(same_bytes(std::span(static_cast<const uint8_t*>(target.pointer()), mib),
                               random_bytes(mib, 1)));
        node.rank.barrier();
    });
}

// Unlike cuMemFree, cuMemUnmap does not wait for the GPU by itself.
TEST(Proxy, AnUnmapOfAChunkWaitsForTheCopyThatIsRunningEvenPastTheTimeout)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = with({{"UCX_CUDA_IPCX_TIMEOUT", "1s"}})}, [](Node& node) {
        if (node.rank.index() == importer) {
            put_when_told(node);
            return;
        }
        std::unique_ptr<Buffer> target = allocate(Memory::private_vmm, mib);
        offer(node, target->address(), mib);
        node.barrier();
        std::optional<simulator::PausedStreams> paused(std::in_place);
        const uint64_t before = copy_calls();
        node.rank.send(importer, true);
        EXPECT_TRUE(eventually([&] { return copy_calls() != before; }));
        const uint64_t unmaps = simulator::call_count("cuMemUnmap");
        auto freed = in_background([&] { target.reset(); });
        std::this_thread::sleep_for(1500ms);
        EXPECT_EQ(simulator::call_count("cuMemUnmap"), unmaps);
        paused.reset();
        freed.get();
        node.rank.barrier();
    });
}

TEST(Proxy, AKeyStaysDeadHoweverManyFollowIt)
{
    run_nodes({.messages = {"withdrawn the key"}}, [](Node& node) {
        if (node.rank.index() == importer) {
            const Checked source(kib, 1);
            const Remote remote(node);
            EXPECT_EQ(remote.put(source.address(), kib), UCS_OK);
            node.barrier();
            node.barrier();
            EXPECT_EQ(remote.put(source.address(), kib), UCS_ERR_INVALID_ADDR);
            node.barrier();
            return;
        }
        const PinnedBuffer target(kib);
        offer(node, target.address(), kib);
        node.barrier();
        for (int again = 0; again < 1100; ++again) {
            node.withdraw_offers();
            node.expose(target.address(), kib);
        }
        node.barrier();
        node.barrier();
    });
}

void put_through_two_mappings_of_one_range(const Node& node)
{
    if (node.rank.index() == importer) {
        const Checked source(kib, 1);
        const Remote ended(node);
        const Remote lasting(node);
        node.barrier();
        EXPECT_EQ(lasting.put(source.address(), kib), UCS_OK);
        EXPECT_EQ(ended.put(source.address(), kib), UCS_ERR_INVALID_ADDR);
        node.barrier();
        return;
    }
    const Checked target(kib, 2, Memory::default_pool);
    std::optional<Exposed> first(std::in_place, node.context, target.address(), kib);
    first->key().send(node.rank, importer);
    offer(node, target.address(), kib);
    first.reset();
    node.barrier();
    node.barrier();
}

// With the second list, ipcx runs under the built-in's name and has other memory domains.
TEST(Proxy, AKeyEndsWithItsOwnUcpMemMapThoughAnotherHasTheSameRange)
{
    for (const char* transports : {"all", "sm,tcp,self,cuda_copy,cuda_ipc"}) {
        run_nodes({.options = with({{"UCX_TLS", transports}}), .messages = {"withdrawn the key"}},
                  put_through_two_mappings_of_one_range);
    }
}

// An MPI program may free a window while a message from or into the window's memory is under way.
void unmap_during_a_message(const Node& node, Memory kind, bool owner_sends)
{
    constexpr size_t size = 16 * mib;
    const bool sends = (node.rank.index() == owner) == owner_sends;
    Checked buffer(size, sends ? 1 : 2, kind);
    buffer.expect_seed(1);
    std::optional<Exposed> window;
    if (node.rank.index() == owner) {
        window.emplace(node.context, buffer.address(), size).key();
    }
    void* const bytes = as_pointer(buffer.address());
    void* request = sends ? ucp_tag_send_nbx(node.ep(), bytes, size, 0, &plain) : nullptr;
    node.rank.barrier();
    if (!sends && !owner_sends) {
        // The receive is posted once the sender's offer has come, so it packs its key at once.
        ucp_tag_recv_info_t info{};
        EXPECT_TRUE(eventually(node.worker, [&] {
            return ucp_tag_probe_nb(node.worker.get(), 0, 0, 0, &info) != nullptr;
        }));
        request = ucp_tag_recv_nbx(node.worker.get(), bytes, size, 0, 0, &plain);
    }
    window.reset();
    node.rank.barrier();
    if (!sends && owner_sends) {
        request = ucp_tag_recv_nbx(node.worker.get(), bytes, size, 0, 0, &plain);
    }
    EXPECT_EQ(node.worker.wait(request), UCS_OK);
    node.barrier();
    EXPECT_TRUE(buffer.is_as_expected());
}

TEST_P(ProxyEnds, AMessageOutlivesAUcpMemMapOfItsBuffer)
{
    for (const bool owner_sends : {true, false}) {
        const RunOptions& options = owner_sends ? messages_are_got : messages_are_put;
        run_nodes(as_users_have_it({.options = options}), [&](Node& node) {
            pass_message(node, mib, 1); // The endpoints are then connected.
            for (const Memory kind : {Memory::default_pool, Memory::private_vmm, Memory::vmm}) {
                SCOPED_TRACE(name_of(kind));
                unmap_during_a_message(node, kind, owner_sends);
            }
            EXPECT_TRUE(!over_ipcx() || sum_of_both(node, counter("proxy_bytes")) != 0);
        });
    }
}

TEST_P(ProxyEnds, APutFromAnExitHandlerLands)
{
    const Scenario scenario{.options = {.ranks = {{importer, {.ending = Ending::exit}}}},
                            .makes_own_contexts = true,
                            .checks_for_leaks = false};
    run_scenario(as_users_have_it(scenario), [](Rank& rank) {
        constexpr size_t size = 3 * mib;
        const PrimaryContext context;
        static std::function<void()>& last_act = *new std::function<void()>;
        ASSERT_TRUE(rank.index() == owner || std::atexit([] { last_act(); }) == 0);
        std::optional<Node> node(std::in_place, rank);
        Checked own(size, rank.index(), rank.index() == owner ? Memory::pinned : Memory::legacy);
        if (rank.index() == owner) {
            offer(*node, own.address(), size);
            own.expect_seed(importer);
            node->barrier();
            EXPECT_TRUE(own.is_as_expected());
            return;
        }
        std::optional<Remote> remote(std::in_place, *node);
        last_act = [&] {
            if (remote->put(own.address(), size) != UCS_OK) {
                _exit(1);
            }
            node->barrier();
            remote.reset();
            node.reset();
        };
        std::exit(0);
    });
}

TEST_P(ProxyEnds, AnExitHandlerThatSleepsIsWokenByAnEarlierPut)
{
    SKIP_UNLESS_SIMCUDA();
    const Scenario scenario{.options = {.ranks = {{importer, {.ending = Ending::exit}}}},
                            .makes_own_contexts = true,
                            .checks_for_leaks = false};
    run_scenario(as_users_have_it(scenario), [](Rank& rank) {
        const PrimaryContext context;
        static std::function<void()>& last_act = *new std::function<void()>;
        ASSERT_TRUE(rank.index() == owner || std::atexit([] { last_act(); }) == 0);
        std::optional<Node> node(std::in_place, rank, NodeOptions{.sleeps = true});
        const LegacyBuffer own(mib);
        if (rank.index() == owner) {
            offer(*node, own.address(), mib);
            node->barrier();
            return;
        }
        std::optional<Remote> remote(std::in_place, *node);
        EXPECT_EQ(remote->put(own.address(), mib), UCS_OK);
        pollfd event{-1, POLLIN, 0};
        ASSERT_EQ(ucp_worker_get_efd(node->worker.get(), &event.fd), UCS_OK);
        const auto is_armed = [&] {
            return ucp_worker_progress(node->worker.get()) == 0 &&
                   ucp_worker_arm(node->worker.get()) == UCS_OK;
        };
        std::optional<simulator::PausedStreams> paused(std::in_place);
        ucs_status_ptr_t request = remote->post_put(own.address(), mib);
        EXPECT_TRUE(eventually(is_armed));
        last_act = [&] {
            const bool has_armed = is_armed();
            paused.reset();
            if ((has_armed && poll(&event, 1, 10000) != 1) ||
                node->worker.wait(request) != UCS_OK) {
                _exit(1);
            }
            node->barrier();
            remote.reset();
            node.reset();
        };
        std::exit(0);
    });
}

TEST_P(ProxyEnds, APutIntoHostMemoryOutlivesAResetOfItsOwnersDevice)
{
    SKIP_UNLESS_SIMCUDA();
    run({.allows_other_messages = true, .checks_for_leaks = false}, {}, [](Node& node) {
        constexpr size_t size = 8 * mib;
        if (node.rank.index() == importer) {
            const LegacyBuffer source(size);
            const Remote remote(node);
            while (sum_of_both(node, 0) == 0) {
                EXPECT_EQ(remote.put(source.address(), size), UCS_OK);
            }
            source.write(random_bytes(size, 1));
            node.barrier();
            EXPECT_EQ(remote.put(source.address(), size), UCS_OK);
            node.barrier();
            return;
        }
        const PageableBuffer own(size);
        offer(node, own.address(), size);
        const auto is_ready = [] {
            return !over_ipcx() ||
                   (is_patched("cuDevicePrimaryCtxReset_v2") && patches_are_in_place());
        };
        while (sum_of_both(node, is_ready() ? 1 : 0) == 0) {
        }
        std::optional<simulator::PausedStreams> paused(std::in_place);
        node.barrier();
        eventually([&] { return node.worker.progress(), false; }, 300ms);
        auto reset = std::async(std::launch::async, cuDevicePrimaryCtxReset, 0);
        reset.wait_for(300ms);
        paused.reset();
        EXPECT_CU_OK(reset.get());
        node.barrier();
        const auto* const bytes = static_cast<const uint8_t*>(own.pointer());
        EXPECT_TRUE(same_bytes(Bytes(bytes, bytes + size), random_bytes(size, 1)));
    });
}

TEST_P(ProxyEnds, AForcedCloseEndsAGetFromAStoppedOwnerAtOnce)
{
    for (const size_t size : {4 * kib, mib}) {
        // With this time limit, a wait for the owner outlasts the test's own.
        const Scenario scenario{.options = with({{"UCX_CUDA_IPCX_TIMEOUT", "1000s"}}),
                                .allows_other_messages = true,
                                .checks_for_leaks = false};
        run_nodes(as_users_have_it(scenario), {.error_handling = true}, [&](Node& node) {
            if (node.rank.index() == owner) {
                const Checked source(size, 1, Memory::pinned);
                offer(node, source.address(), size);
                node.barrier();
                return;
            }
            const Checked untouched(size, 2);
            std::optional<LegacyBuffer> freed(size);
            ucp_ep_h ep = node.worker.connect(node.address_of(owner));
            std::optional<Remote> remote(std::in_place, node.worker, ep,
                                         PackedKey::receive(node.rank, owner));
            EXPECT_EQ(remote->get(freed->address(), size), UCS_OK);
            node.rank.stop(owner);
            const std::array requests{remote->post_get(untouched.address(), size),
                                      remote->post_get(freed->address(), size)};
            eventually([&] { return node.worker.progress(), false; }, 20ms);
            remote.reset();
            node.worker.close(ep, true);
            for (ucs_status_ptr_t request : requests) {
                EXPECT_EQ(node.worker.wait(request), UCS_ERR_CANCELED);
            }
            freed.reset();
            node.rank.resume(owner);
            eventually([&] { return node.worker.progress(), false; }, 100ms);
            EXPECT_TRUE(untouched.is_as_expected());
            node.barrier();
        });
    }
}

TEST(Proxy, AGetWhoseOwnerDiesEndsAndWritesNothing)
{
    RunOptions options;
    options.ranks[owner].ending = Ending::killed;
    run_nodes({.options = options}, [](Node& node) {
        const Checked own(mib, node.rank.index(),
                          node.rank.index() == owner ? Memory::pinned : Memory::legacy);
        if (node.rank.index() == owner) {
            offer(node, own.address(), mib);
            Rank::wait_to_be_killed();
        }
        const Remote remote(node);
        EXPECT_EQ(remote.get(LegacyBuffer(mib).address(), mib), UCS_OK);
        node.rank.stop(owner);
        ucs_status_ptr_t request = remote.post_get(own.address(), mib);
        node.worker.progress();
        node.rank.kill(owner);
        EXPECT_EQ(node.worker.wait(request), UCS_ERR_CONNECTION_RESET);
        EXPECT_TRUE(own.is_as_expected());
    });
}

class ProxyEndsAlone : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(ProxyEndsAlone);

TEST_P(ProxyEndsAlone, ABufferThatWasPutFromComesBackWhileTheOwnerComputes)
{
    run_by_proxy([](Node& node) {
        if (node.rank.index() == owner) {
            WaitingKernel kernel;
            const PinnedBuffer target(mib);
            offer(node, target.address(), mib);
            kernel.start({.time_limit = 20s});
            node.barrier();
            node.barrier();
            EXPECT_TRUE(kernel.finish());
            return;
        }
        const Remote remote(node);
        node.barrier();
        const size_t size = free_device_memory() / 10 * 6;
        for (const size_t length : {4 * kib, mib, 4 * kib}) {
            EXPECT_EQ(remote.put(LegacyBuffer(size).address(), length), UCS_OK);
        }
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
