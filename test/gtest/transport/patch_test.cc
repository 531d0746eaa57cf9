// ipcx patches the driver only when a danger arises, and nothing waits for that but a fork. Here
// UCM takes its time over its own patches too, as it does for users.
#include "gtest/transport/fixture.h"

#include <ucm/api/ucm.h>

#include <sys/wait.h>

#include <deque>
#include <set>

namespace ipcx::test {
namespace {

using Calls = std::set<std::string>;

const Calls for_resets{"cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2", "cuCtxDestroy_v2"};

Calls patched_calls()
{
    Calls calls{"cuMemHostUnregister", "cuMemPoolImportPointer", "cuMemPoolDestroy", "cuMemCreate"};
    calls.insert(for_resets.begin(), for_resets.end());
    // A thread takes a moment to begin its patch.
    std::this_thread::sleep_for(100ms);
    EXPECT_TRUE(eventually(patches_are_in_place));
    std::erase_if(calls, [](const std::string& call) { return !is_patched(call.c_str()); });
    return calls;
}

void run_from_the_start(const RunOptions& options, const std::function<void(Node&)>& body)
{
    run_ranks(2, options, [&](Rank& rank) {
        const PrimaryContext context;
        Node node(rank);
        body(node);
    });
}

// Rank 0 reads a buffer of this kind of rank 1's into one of its own. Both buffers stay.
void read_from(const Node& node, Memory theirs, Memory own = Memory::legacy, size_t size = mib)
{
    static auto& buffers = *new std::deque<Checked>;
    const bool owns = node.rank.index() == owner;
    Checked& buffer = buffers.emplace_back(size, node.rank.index(), owns ? theirs : own);
    if (owns) {
        offer(node, buffer.address(), size);
    } else {
        EXPECT_EQ(Remote(node).get(buffer.address(), size), UCS_OK);
    }
    node.barrier();
    buffer.expect_seed(owner);
    EXPECT_TRUE(buffer.is_as_expected());
}

TEST(Patches, AProcessThatLeavesIpcxOutGetsNoneAndNoThread)
{
    for (const char* transports : {"^cuda_ipcx", "tcp,self"}) {
        run_from_the_start(with({{"UCX_TLS", transports}}), [](Node&) {
            EXPECT_EQ(threads_named("ipcx-").size(), 0);
            EXPECT_EQ(patched_calls(), Calls{});
        });
    }
}

TEST(Patches, AJobThatMovesCudaMallocAndVmmMemoryAndFreesNoneGetsNone)
{
    run_ranks(2, [](Rank& rank) {
        const PrimaryContext context;
        {
            const Node node(rank);
            read_from(node, Memory::legacy);
            read_from(node, Memory::vmm, Memory::vmm);
            // So many chunks go by proxy until a thread has mapped them.
            read_from(node, Memory::chunked_vmm, Memory::vmm, 180 * mib);
            EXPECT_TRUE(rank.index() == owner || counter("proxy_bytes") != 0);
        }
        EXPECT_EQ(patched_calls(), Calls{});
    });
}

// UCM writes a longer jump where the module lies over 2 GiB from the driver, as it does by chance.
// That jump displaces more of a function's first instructions, of which UCM knows only a few.
void patch_with_long_jumps()
{
    ucm_global_opts.bistro_force_far_jump = 1;
}

TEST(Patches, TheOneForCuMemCreateComesWhenAPeerHoldsMuchFreedMemory)
{
    run_from_the_start(messages_are_got, [](Node& node) {
        patch_with_long_jumps();
        const LegacyBuffer local(mib);
        if (node.rank.index() == owner) {
            EXPECT_EQ(node.send(LegacyBuffer(64 * mib).address(), mib), UCS_OK);
            EXPECT_EQ(patched_calls(), Calls{"cuMemCreate"});
        } else {
            EXPECT_EQ(node.receive(local.address(), mib), UCS_OK);
            EXPECT_NE(counter("legacy_bytes"), 0);
        }
        node.barrier();
    });
}

TEST(Patches, EachComesWithItsDanger)
{
    run_from_the_start(with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", "0"}}), [](Node& node) {
        patch_with_long_jumps();
        Calls expected;
        const auto expect_also = [&](const Calls& calls) {
            if (node.rank.index() == importer) {
                expected.insert(calls.begin(), calls.end());
            }
            EXPECT_EQ(patched_calls(), expected);
        };
        read_from(node, Memory::legacy, Memory::pinned);
        // With UCX 1.19 ipcx copies into no host buffer of its own process.
        expect_also(minor_of_ucx() >= 20 ? Calls{"cuMemHostUnregister"} : Calls{});
        get_and_put(node, Memory::legacy, Memory::legacy, mib);
        EXPECT_TRUE(eventually([] { return counter("mapped_regions") <= 1; }));
        expect_also(for_resets);
        read_from(node, Memory::pool);
        expect_also({"cuMemPoolImportPointer", "cuMemPoolDestroy"});
    });
}

// Each patch takes longer than the test may.
TEST(Patches, NeitherATransferNorTheExitWaitsForOne)
{
    for (const auto& [theirs, own] : {std::pair(Memory::legacy, Memory::pinned),
                                      {Memory::legacy, Memory::pageable},
                                      {Memory::pool, Memory::legacy}}) {
        const RunOptions options{.ranks = {{importer, {.ending = Ending::exit}}}};
        run_from_the_start(options, [&, theirs = theirs, own = own](Node& node) {
            ucm_global_opts.bistro_grace_duration = 3600;
            read_from(node, theirs, own, 5 * mib);
            node.barrier();
            if (node.rank.index() == importer) {
                EXPECT_EQ(bytes_moved(), 5 * mib);
                EXPECT_TRUE(eventually([] { return !patches_are_in_place(); }));
                std::exit(0);
            }
        });
    }
}

TEST(Patches, AForkWaitsForTheOneThatIsUnderWay)
{
    run_from_the_start({}, [](Node& node) {
        ucm_global_opts.bistro_grace_duration = 1;
        read_from(node, Memory::legacy, Memory::pinned);
        if (node.rank.index() == owner) {
            return;
        }
        std::this_thread::sleep_for(100ms);
        const pid_t child = fork();
        if (child == 0) {
            alarm(5);
            cuMemHostUnregister(nullptr);
            _exit(0);
        }
        int status = -1;
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0) << "the child spins at the function's entry";
    });
}

// The handler is registered before ipcx's, and so runs after ipcx has stopped its threads.
TEST(Exit, AHandlerUnregistersHostMemoryThatAnOutstandingTransferHasUsed)
{
    const RunOptions options{.ranks = {{importer, {.ending = Ending::exit}}}};
    run_ranks(2, options, [](Rank& rank) {
        const PrimaryContext context;
        static const auto& local = *new PageableBuffer(64 * mib);
        const auto unregister = [] {
            alarm(8); // A wait in vain would never end.
            if (cuMemHostUnregister(local.pointer()) != CUDA_SUCCESS) {
                _exit(1);
            }
        };
        REQUIRE_CU_OK(cuMemHostRegister(local.pointer(), local.size(), 0));
        ASSERT_TRUE(rank.index() == owner || std::atexit(unregister) == 0);
        const Node node(rank);
        if (rank.index() == owner) {
            const LegacyBuffer source(local.size());
            offer(node, source.address(), source.size());
            node.barrier();
            return;
        }
        const Remote remote(node);
        EXPECT_EQ(remote.get(local.address(), kib), UCS_OK);
        EXPECT_EQ(patched_calls(), Calls{"cuMemHostUnregister"});
        remote.get_and_forget(local.address(), local.size());
        std::exit(0);
    });
}

// The test stands in for the instance of the module that serves another UCX.
TEST(Patches, PoolsAreLeftToTheInstanceThatHasImportedOneFirst)
{
    run_nodes({.allows_other_messages = true}, [](Node& node) {
        process_wide_of_module().pool_importer = &node;
        get_and_put(node, Memory::legacy, Memory::pool, mib);
        pass_message(node, mib, 1, Memory::pool, Memory::pool);
        EXPECT_EQ(counter("pool_bytes"), 0);
        EXPECT_FALSE(patched_calls().contains("cuMemPoolImportPointer"));
    });
}

} // namespace
} // namespace ipcx::test
