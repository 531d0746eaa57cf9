// Who copies a message, and how messages share launches.
#include "gtest/transport/fixture.h"

#include <deque>

namespace ipcx::test {
namespace {

constexpr int sending_rank = 0;

// The parameter is the built-in's UCX_CUDA_IPC_ENABLE_GET_ZCOPY.
class Messages : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override
    {
        if (GetParam() == "off") {
            skip_if_messages_cannot_be_put();
        }
    }

    static Scenario scenario(Environment environment = {})
    {
        environment["UCX_CUDA_IPC_ENABLE_GET_ZCOPY"] = GetParam();
        return {.options = with(environment)};
    }
    static bool copies(const Node& node)
    {
        return (node.rank.index() == sending_rank) == (GetParam() == "off");
    }
};

INSTANTIATE_TEST_SUITE_P(BuiltinGet, Messages, testing::Values("on", "off"),
                         [](const auto& each) { return each.param; });

// With MULTI_SEND, as ucx_perftest passes it. All of the sender's requests have arrived before the
// receiver looks at one, and all of the receiver's answers before the sender does.
void pass_window(const Node& node, const Checked& buffer, const std::vector<size_t>& sizes)
{
    const bool sends = node.rank.index() == sending_rank;
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FLAG_MULTI_SEND;
    std::vector<ucs_status_ptr_t> requests;
    size_t offset = 0;
    for (const size_t size : sizes) {
        void* const data = as_pointer(buffer.address(std::exchange(offset, offset + size)));
        requests.push_back(
            sends ? ucp_tag_send_nbx(node.ep(), data, size, 0, &params)
                  : ucp_tag_recv_nbx(node.worker.get(), data, size, 0, UINT64_MAX, &params));
    }
    // A progress call may handle just one message, so these calls go on well past the last one.
    // They never yield. If a pause followed the last message, ipcx would expect the program to call
    // progress late, and would launch the next window's first transfers one by one.
    const auto handle_messages = [&] {
        for (size_t call = 0; call < 40 * sizes.size(); ++call) {
            ucp_worker_progress(node.worker.get());
        }
    };
    node.rank.barrier();
    if (!sends) {
        handle_messages();
    }
    node.rank.barrier();
    handle_messages();
    for (ucs_status_ptr_t request : requests) {
        EXPECT_EQ(node.worker.wait(request), UCS_OK);
    }
    node.barrier();
}

TEST_P(Messages, OfAWindowTakeTheBuiltinsDirectionAtEverySize)
{
    run_nodes(scenario(), [](Node& node) {
        for (const size_t size : {size_t{8}, kib, 4 * kib, 8 * kib, 16 * kib, 32 * kib, 4 * mib}) {
            Checked buffer(2 * size, node.rank.index());
            const uint64_t before = bytes_moved();
            pass_window(node, buffer, {size, size});
            buffer.expect_seed(sending_rank);
            EXPECT_TRUE(buffer.is_as_expected());
            EXPECT_EQ(bytes_moved() - before, copies(node) ? 2 * size : 0) << size << " bytes";
        }
    });
}

TEST_P(Messages, OfAWindowShareLaunches)
{
    SKIP_IF_POSTS_ARE_SLOW();
    run_nodes(scenario({{"UCX_CUDA_IPCX_ENGINE", "kernel"}}), [](Node& node) {
        const std::vector<size_t> sizes(24, kib);
        Checked buffer(sizes.size() * kib, node.rank.index());
        bool is_batched = false;
        // On a busy machine, the ranks seldom run at the same time.
        for (int round = 0; round < 20000 && !is_batched; ++round) {
            const uint64_t before = counter("batches");
            pass_window(node, buffer, sizes);
            is_batched = sum_of_both(node, counter("batches") - before) <= 3;
        }
        EXPECT_TRUE(is_batched);
        buffer.expect_seed(sending_rank);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

// UCP hands both ranks the other's key.
TEST_P(Messages, FromAndIntoNewBuffersAreMappedOnlyByTheRankThatCopies)
{
    run_nodes(scenario(), [](Node& node) {
        constexpr uint64_t count = 6;
        std::deque<Checked> buffers;
        while (buffers.size() < count) {
            pass_window(node, buffers.emplace_back(4 * mib, node.rank.index()), {mib});
        }
        EXPECT_EQ(counter("cache_misses"), copies(node) ? count : 0);
    });
}

// By then it is too late for UCX to stage the message.
TEST_P(Messages, GoByProxyIfTheImportAtTheKeysFirstUseFails)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes(scenario(), [](Node& node) {
        const Checked first(4 * mib, node.rank.index());
        Checked second(4 * mib, node.rank.index());
        pass_window(node, first, {mib});
        if (copies(node)) {
            simulator::inject({.call = "cuIpcOpenMemHandle"});
        }
        pass_window(node, second, {4 * mib});
        second.expect_seed(sending_rank);
        EXPECT_TRUE(second.is_as_expected());
        EXPECT_EQ(counter("proxy_bytes"), copies(node) ? 4 * mib : 0);
    });
}

TEST(Flush, OfTheProgramsStartsItsPutsAtOnce)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = by_kernel}, [](Node& node) {
        const Checked buffer(64 * kib, node.rank.index());
        offer(node, buffer.address(), buffer.size());
        const PackedKey key = PackedKey::receive(node.rank, node.rank.other());
        // Long windows teach ipcx to wait for more. Each key is used once, as a message's is.
        for (const size_t puts : {12, 12, 12, 12, 12, 12, 12, 12, 3}) {
            std::deque<Remote> remotes;
            while (remotes.size() < puts) {
                remotes.emplace_back(node.worker, node.ep(), key);
            }
            const uint64_t before = simulator::call_count("cuLaunchKernel");
            for (size_t index = 0; index < puts; ++index) {
                remotes[index].put_and_forget(buffer.address(index * kib), kib,
                                              32 * kib + index * kib);
            }
            ucs_status_ptr_t flush = ucp_ep_flush_nbx(node.ep(), &plain);
            EXPECT_GT(simulator::call_count("cuLaunchKernel"), before);
            EXPECT_EQ(node.worker.wait(flush), UCS_OK);
        }
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
