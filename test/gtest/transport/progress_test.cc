// What was posted leaves with no further call, and small sends need no receiver.
#include "gtest/transport/fixture.h"

#include <poll.h>

#include <atomic>
#include <iostream>
#include <iterator>

namespace ipcx::test {
namespace {

class Leaving : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(Leaving);

TEST_P(Leaving, PutsArriveWithNoFurtherCall)
{
    struct Case {
        size_t count, size;
        int windows_before; // These teach ipcx to expect a progress call.
    };
    run([](Node& node) {
        for (const auto [count, size, windows_before] :
             {Case{1, 4, 0}, Case{3, mib, 0}, Case{1, 4, 30}, Case{100, kib, 30}}) {
            Checked buffer(count * size + 8 * kib, node.rank.index());
            if (node.rank.index() == 1) {
                offer(node, buffer.address(), buffer.size());
                node.barrier();
                const Bytes sent = random_bytes(buffer.size(), 0);
                buffer.expect(std::span(sent).first(count * size));
                EXPECT_TRUE(eventually([&] { return bool(buffer.is_as_expected()); }))
                    << count << " of " << size << " bytes";
                node.rank.barrier();
                node.barrier();
                continue;
            }
            const Remote remote(node);
            node.barrier();
            for (int window = 0; window < windows_before; ++window) {
                for (size_t at = count * size; at < buffer.size(); at += kib) {
                    remote.get_and_forget(buffer.address(at), 100, at);
                }
                EXPECT_EQ(node.worker.flush(), UCS_OK);
            }
            for (size_t at = 0; at < count * size; at += size) {
                remote.put_and_forget(buffer.address(at), size, at);
            }
            node.rank.barrier();
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            node.barrier();
        }
    });
}

TEST_P(Leaving, APutLandsThoughItsBufferIsFreedAtOnce)
{
    constexpr size_t size = 64 * kib;
    run([](Node& node) {
        if (node.rank.index() == 1) {
            Checked target(size, 1);
            offer(node, target.address(), size);
            node.barrier();
            target.expect_seed(0);
            EXPECT_TRUE(target.is_as_expected());
            return;
        }
        const Remote remote(node);
        {
            const Checked source(size, 0);
            for (size_t at = 0; at < size; at += kib) {
                remote.put_and_forget(source.address(at), kib, at);
            }
        }
        const Checked successor(size, 2);
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        node.barrier();
    });
}

TEST(Progress, APutWakesAWorkerThatWasArmedBeforeIt)
{
    run_nodes({}, {.sleeps = true}, [](Node& node) {
        const Checked buffer(64 * kib, 1);
        offer(node, buffer.address(), buffer.size());
        const Remote remote(node);
        pollfd event{-1, POLLIN, 0};
        ASSERT_EQ(ucp_worker_get_efd(node.worker.get(), &event.fd), UCS_OK);
        for (int round = 0; node.rank.index() == 0 && round < 3; ++round) {
            ASSERT_TRUE(eventually(node.worker, [&] {
                return ucp_worker_arm(node.worker.get()) == UCS_OK && poll(&event, 1, 0) == 0;
            }));
            ucs_status_ptr_t request = remote.post_put(buffer.address(), buffer.size());
            EXPECT_EQ(poll(&event, 1, 10000), 1) << "round " << round;
            EXPECT_EQ(node.worker.wait(request), UCS_OK);
        }
        node.rank.barrier();
    });
}

// UCP stops watching an iface's descriptor when the last endpoint that has used the iface closes.
TEST_P(Leaving, APutWakesAWorkerThoughAnotherEndpointClosesMeanwhile)
{
    SKIP_UNLESS_SIMCUDA();
    run({}, {.sleeps = true}, [](Node& node) {
        const LegacyBuffer buffer(mib);
        offer(node, buffer.address(), mib);
        const Remote remote(node);
        if (node.rank.index() == 0) {
            EXPECT_EQ(remote.put(buffer.address(), kib), UCS_OK);
            ucp_ep_h to_itself = node.worker.connect(node.worker.address());
            EXPECT_EQ(Remote(node.worker, to_itself, node.expose(buffer.address(), mib))
                          .put(buffer.address() + kib, kib),
                      UCS_OK);
            pollfd event{-1, POLLIN, 0};
            ASSERT_EQ(ucp_worker_get_efd(node.worker.get(), &event.fd), UCS_OK);
            std::optional<simulator::PausedStreams> paused(std::in_place);
            ucs_status_ptr_t request = remote.post_put(buffer.address(), mib);
            EXPECT_TRUE(eventually(node.worker, [&] {
                return ucp_worker_arm(node.worker.get()) == UCS_OK && poll(&event, 1, 100) == 0;
            }));
            const ucp_request_param_t params{};
            ucs_status_ptr_t closing = ucp_ep_close_nbx(to_itself, &params);
            paused.reset();
            EXPECT_EQ(poll(&event, 1, 10000), 1);
            EXPECT_EQ(node.worker.wait(request), UCS_OK);
            EXPECT_EQ(node.worker.wait(closing), UCS_OK);
        }
        node.barrier();
    });
}

// Calls `first` and then, on another thread, `second`, so many times.
void take_turns(size_t turns, const std::function<void(size_t)>& first,
                const std::function<void()>& second)
{
    std::atomic<bool> is_firsts_turn{true};
    const auto await = [&](bool value) {
        while (is_firsts_turn != value) {
            std::this_thread::yield(); // Waking from a sleep takes as long as a pause.
        }
    };
    const std::jthread other([&] {
        for (size_t turn = 0; turn < turns; ++turn) {
            await(false);
            second();
            is_firsts_turn = true;
        }
    });
    for (size_t turn = 0; turn < turns; ++turn) {
        first(turn);
        is_firsts_turn = false;
        await(true);
    }
}

// The other thread finds new puts at each of its calls, and so never sees the poster pause.
TEST_P(Leaving, APutCompletesOnAThreadThatSeldomCallsProgressWhileThePostingGoesOn)
{
    run({}, {.thread_mode = UCS_THREAD_MODE_MULTI}, [](Node& node) {
        const Checked buffer(4 * kib, 1);
        offer(node, buffer.address(), buffer.size());
        const Remote remote(node);
        EXPECT_EQ(remote.put(buffer.address(), buffer.size()), UCS_OK);
        node.barrier();
        if (node.rank.index() == 0) {
            ucs_status_ptr_t first = remote.post_put(buffer.address(), kib);
            ASSERT_TRUE(UCS_PTR_IS_PTR(first));
            for (int turn = 0; turn < 50 && ucp_request_check_status(first) == UCS_INPROGRESS;
                 ++turn) {
                for (const size_t offset : {kib, 2 * kib, 3 * kib}) {
                    remote.put_and_forget(buffer.address() + offset, kib, offset);
                }
                in_background([&] {
                    std::this_thread::sleep_for(100ms);
                    return ucp_worker_progress(node.worker.get());
                }).wait();
            }
            EXPECT_EQ(ucp_request_check_status(first), UCS_OK);
            EXPECT_EQ(node.worker.wait(first), UCS_OK);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
        }
        node.barrier();
    });
}

// As NIXL's progress thread does, another thread calls progress between any two puts.
TEST(ProgressAlone, BatchesSurviveASecondThread)
{
    SKIP_IF_POSTS_ARE_SLOW();
    constexpr size_t blocks = 400;
    run_nodes({}, {.thread_mode = UCS_THREAD_MODE_MULTI}, [](Node& node) {
        const LegacyBuffer buffer(blocks * kib);
        offer(node, buffer.address(), buffer.size());
        const Remote remote(node);
        const auto is_batched = [&] {
            // A simulated launch takes the CPU for as long as a pause, so begin with ipcx expecting
            // windows.
            for (size_t i = 0; i < 320; ++i) {
                remote.put_and_forget(buffer.address() + i * kib, 100, i * kib);
                EXPECT_TRUE(i % 16 != 15 || node.worker.flush() == UCS_OK);
            }
            const uint64_t before = counter("batches");
            take_turns(
                blocks,
                [&](size_t i) { remote.put_and_forget(buffer.address() + i * kib, 100, i * kib); },
                [&] { ucp_worker_progress(node.worker.get()); });
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            return counter("batches") - before <= blocks / 50;
        };
        if (node.rank.index() == 0 && !eventually(is_batched, 20s)) {
            const auto start = std::chrono::steady_clock::now();
            take_turns(
                10 * blocks, [](size_t) {}, [] {});
            if (std::chrono::steady_clock::now() - start > 10 * blocks * 5us) {
                skip_test("this machine is too busy for two threads to take turns without a pause");
            }
            ADD_FAILURE() << "the puts leave in many batches";
        }
        node.rank.barrier();
    });
}

std::vector<size_t> eager_limits(Environment environment, const NodeOptions& options, Memory kind)
{
    environment.try_emplace("UCX_TLS", std::nullopt);
    const RunResult result = run_nodes(
        {.options = with(environment), .checks_for_leaks = false}, options, [&](Node& node) {
            for (const uint32_t flags : {0U, uint32_t{UCP_OP_ATTR_FLAG_FAST_CMPL}}) {
                std::cout << longest_eager_send(node, flags, kind) << '\n' << std::flush;
            }
        });
    std::istringstream words(result.output.at(0));
    return {std::istream_iterator<size_t>(words), {}};
}

void expect_eager_as_over_the_builtin(Environment environment, const NodeOptions& options,
                                      Memory kind)
{
    SCOPED_TRACE(testing::Message()
                 << name_of(kind) << ", error handling " << options.error_handling);
    const std::vector<size_t> own = eager_limits(environment, options, kind);
    environment["UCX_CUDA_IPCX_ENABLE"] = "n";
    const std::vector<size_t> builtin = eager_limits(environment, options, kind);
    ASSERT_EQ(own.size(), 2);
    ASSERT_EQ(builtin.size(), 2);
    EXPECT_GE(builtin[1], kib);
    for (const size_t i : {0, 1}) {
        EXPECT_GE(own[i], builtin[i]);
        EXPECT_LE(own[i], builtin[i] + builtin[i] / 2) << "longer ones are to be copied directly";
    }
}

using Eager = testing::TestWithParam<std::string>;

TEST_P(Eager, EverySendThatIsEagerOverTheBuiltinStaysSo)
{
    const Environment environment{{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", GetParam()}};
    expect_eager_as_over_the_builtin(environment, {}, Memory::pool);
    for (const Memory kind : {Memory::legacy, Memory::default_pool}) {
        expect_eager_as_over_the_builtin(environment, {}, kind);
        expect_eager_as_over_the_builtin(environment, {.error_handling = true}, kind);
    }
}

INSTANTIATE_TEST_SUITE_P(BuiltinGet, Eager, testing::Values("on", "off", "auto"),
                         [](const auto& each) { return each.param; });

} // namespace
} // namespace ipcx::test
