// ipcx lives with whatever a program does to its contexts, its GPU and its process.
#include "gtest/transport/fixture.h"

#include <sys/wait.h>

#include <deque>

namespace ipcx::test {
namespace {

const Scenario own_contexts{.makes_own_contexts = true};

void expect_fast_path(const Node& node)
{
    const auto by_kernel_or_bounce = [] {
        return counter("kernel_bytes") + counter("bounce_bytes");
    };
    const uint64_t before = by_kernel_or_bounce();
    EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, 64 * kib));
    EXPECT_TRUE(pass_message(node, 64 * kib, 1, Memory::vmm, Memory::vmm));
    EXPECT_EQ(sum_of_both(node, by_kernel_or_bounce() - before), 3 * 64 * kib);
}

bool primary_is_active()
{
    unsigned flags = 0;
    int active = 0;
    REQUIRE_CU_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active != 0;
}

TEST(Contexts, OneMadeAfterUcxHasStartedGetsTheFastPath)
{
    run_scenario(own_contexts, [](Rank& rank) {
        std::optional<PrimaryContext> context;
        const Node node(rank);
        EXPECT_FALSE(primary_is_active());
        EXPECT_TRUE(eventually([] { return threads_named("ipcx-").size() == 0; }));
        context.emplace();
        expect_fast_path(node);
    });
}

TEST(Contexts, TheProgramsOwnWorkAndActivateNoPrimaryOne)
{
    run_scenario(own_contexts, [](Rank& rank) {
        const OwnContext first;
        const Node node(rank);
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, 64 * kib));
        EXPECT_EQ(counter("driver_bytes"), 0);

        // The mapping is open in the first context, and the buffer lies in a second.
        const Checked own(mib, rank.index());
        offer(node, own.address(), mib);
        const Remote remote(node);
        {
            const OwnContext second;
            Checked local(mib, 5);
            local.expect_seed(rank.other());
            EXPECT_EQ(remote.get(local.address(), mib), UCS_OK);
            EXPECT_TRUE(local.is_as_expected());
            EXPECT_EQ(counter("driver_bytes"), mib);
            node.barrier();
        }
        EXPECT_EQ(current_context(), first.get());
        EXPECT_FALSE(primary_is_active());
    });
}

#if CUDA_VERSION >= 12040
TEST(Contexts, AGreenOneCountsAsItsPrimary)
{
    run_nodes({.options = with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", "0"}})}, [](Node& node) {
        if (node.rank.index() == 1) {
            const Checked buffer(mib, 1);
            offer(node, buffer.address(), mib);
            node.barrier();
            return;
        }
        CUdevResource sms{};
        CUdevResourceDesc description = nullptr;
        CUgreenCtx green = nullptr;
        CUcontext context = nullptr;
        ASSERT_CU_OK(cuDeviceGetDevResource(0, &sms, CU_DEV_RESOURCE_TYPE_SM));
        ASSERT_CU_OK(cuDevResourceGenerateDesc(&description, &sms, 1));
        ASSERT_CU_OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
        ASSERT_CU_OK(cuCtxFromGreenCtx(&context, green));
        ASSERT_CU_OK(cuCtxPushCurrent(context));
        Checked local(mib, 2);
        local.expect_seed(1);
        const Remote remote(node);
        EXPECT_EQ(remote.get(local.address(), mib / 2), UCS_OK);
        EXPECT_EQ(current_context(), context);
        ASSERT_CU_OK(cuCtxPopCurrent(&context));
        ASSERT_CU_OK(cuGreenCtxDestroy(green));

        EXPECT_EQ(remote.get(local.address(mib / 2), mib / 2, mib / 2), UCS_OK);
        EXPECT_TRUE(local.is_as_expected());
        EXPECT_EQ(counter("driver_bytes"), 0);
        EXPECT_EQ(counter("cache_misses"), 1);
        node.barrier();
        EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 0; }));
    });
}
#endif

TEST(Contexts, AThreadWithNoneSendsProgressesAndCloses)
{
    run_scenario({}, [](Rank& rank) {
        std::deque<Checked> buffers;
        for (const Memory kind : shareable_kinds) {
            buffers.emplace_back(mib, rank.index(), kind).expect_seed(0);
        }
        std::thread([&] {
            {
                const Node node(rank);
                for (const Checked& buffer : buffers) {
                    map_each_others(node, buffer.address(), mib);
                    EXPECT_EQ(rank.index() == 0 ? node.send(buffer.address(), mib)
                                                : node.receive(buffer.address(), mib),
                              UCS_OK);
                }
                EXPECT_EQ(sum_of_both(node, bytes_moved()), buffers.size() * mib);
            }
            EXPECT_EQ(current_context(), nullptr);
        }).join();
        for (const Checked& buffer : buffers) {
            EXPECT_TRUE(buffer.is_as_expected());
        }
    });
}

TEST(Contexts, TransfersGoOnAfterADeviceResetAndUcxClosesAfterAnother)
{
    run_scenario(own_contexts, [](Rank& rank) {
        CUcontext context = nullptr;
        const auto activate = [&] {
            REQUIRE_CU_OK(cuDevicePrimaryCtxRetain(&context, 0));
            REQUIRE_CU_OK(cuCtxSetCurrent(context));
        };
        const auto reset = [] {
            REQUIRE_CU_OK(cuDevicePrimaryCtxReset(0));
            REQUIRE_CU_OK(cuDevicePrimaryCtxRelease(0));
            REQUIRE_CU_OK(cuCtxSetCurrent(nullptr));
        };
        activate();
        std::optional<Node> node(rank);
        expect_fast_path(*node);

        // Only rank 0 resets at first, holding a key whose mapping the reset takes away.
        if (rank.index() == 1) {
            const Checked kept(mib, 1);
            offer(*node, kept.address(), mib);
            node->barrier();
        } else {
            const Remote remote(*node);
            reset();
            activate();
            Checked local(mib, 2);
            local.expect_seed(1);
            EXPECT_EQ(remote.get(local.address(), mib), UCS_OK);
            EXPECT_TRUE(local.is_as_expected());
            node->barrier();
        }
        node->barrier();
        reset();
        activate();
        expect_fast_path(*node);
        node->barrier();
        reset();
        node.reset();
        EXPECT_FALSE(primary_is_active());
    });
}

TEST(Contexts, ProgressAndReclaimDoNotSpoilAGraphCapture)
{
    run_nodes({}, [](Node& node) {
        std::deque<Checked> buffers;
        for (const Memory kind : shareable_kinds) {
            buffers.emplace_back(5 * mib, node.rank.index(), kind);
        }
        if (node.rank.index() == 1) {
            for (const Checked& buffer : buffers) {
                offer(node, buffer.address(), buffer.size());
            }
            node.barrier();
            buffers.clear();
            node.barrier();
            return;
        }
        std::deque<Exposed> registered; // UCX's own look at a buffer is not safe in a capture.
        for (const Checked& buffer : buffers) {
            registered.emplace_back(node.context, buffer.address(), buffer.size());
        }
        const Stream stream;
        ASSERT_CU_OK(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
        const auto is_capturing = [&] {
            CUstreamCaptureStatus status{};
            cuStreamIsCapturing(stream.get(), &status);
            return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
        };
        for (Checked& buffer : buffers) {
            SCOPED_TRACE(counter("cache_misses"));
            const Remote remote(node);
            EXPECT_TRUE(is_capturing()) << "after the import";
            EXPECT_EQ(remote.get(buffer.address(), kib), UCS_OK);
            EXPECT_TRUE(is_capturing()) << "after a small transfer";
            EXPECT_EQ(remote.get(buffer.address(), buffer.size()), UCS_OK);
            EXPECT_TRUE(is_capturing()) << "after a large transfer";
            buffer.expect_seed(1);
        }
        node.barrier();
        node.barrier();
        EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 1; }));
        EXPECT_TRUE(is_capturing()) << "after the closes";
        // The unused pool goes too, which only simcuda can show.
        if (on_simcuda()) {
            EXPECT_TRUE(eventually([] { return simulator::call_count("cuMemPoolDestroy") != 0; }));
        } else {
            std::this_thread::sleep_for(1s);
        }
        CUgraph graph = nullptr;
        EXPECT_CU_OK(cuStreamEndCapture(stream.get(), &graph));
        cuGraphDestroy(graph);
        for (const Checked& buffer : buffers) {
            EXPECT_TRUE(buffer.is_as_expected());
        }
    });
}

TEST(Process, ExitWithEverythingOpenPrintsNothing)
{
    for (const char* transports : {"self,sm,cuda_copy,cuda_ipcx", "all"}) {
        const RunOptions options{
            .environment = {{"UCX_TLS", transports}},
            .ranks = {{0, {.ending = Ending::exit}}, {1, {.ending = Ending::exit}}}};
        const RunResult result = run_ranks(2, options, [](Rank& rank) {
            const PrimaryContext context;
            const Node node(rank);
            std::deque<Checked> buffers;
            std::deque<Remote> keys;
            for (const Memory kind : shareable_kinds) {
                offer(node, buffers.emplace_back(mib, 1, kind).address(), mib);
                get_until_direct(keys.emplace_back(node), buffers.back().address(), mib);
            }
            keys.front().post_get(buffers.front().address(), mib);
            node.rank.barrier();
            if (rank.index() == 1) {
                // One goes on after the other has gone, and keeps only its cudaMalloc memory.
                EXPECT_TRUE(eventually(node.worker, [] { return counter("mapped_regions") == 1; }));
            }
            std::exit(0);
        });
        for (const std::string& output : result.output) {
            EXPECT_EQ(output, "");
        }
    }
}

TEST(Process, AForkedChildChangesNothing)
{
    run_nodes({}, [](Node& node) {
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::vmm, mib));
        const size_t sockets = count_descriptors("socket:");
        const pid_t child = fork();
        if (child == 0) {
            // UCX's own exit handlers are not for a child either.
            _exit(count_descriptors("socket:") < sockets ? 0 : 1);
        }
        int status = -1;
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0) << "the child has kept the channel's sockets";
        for (const Memory kind : shareable_kinds) {
            EXPECT_TRUE(get_and_put(node, Memory::legacy, kind, mib));
        }
    });
}

bool registers_host_memory(const UcpContext& context)
{
    static std::array<uint8_t, 64 * kib> bytes;
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = bytes.data();
    params.length = bytes.size();
    ucp_mem_h memh = nullptr;
    return ucp_mem_map(context.get(), &params, &memh) == UCS_OK &&
           ucp_mem_unmap(context.get(), memh) == UCS_OK;
}

// That is the driver's answer to an exit handler that runs after the driver's own.
TEST(Process, HostMemoryIsRegisteredAfterTheDriverHasShutDown)
{
    SKIP_UNLESS_SIMCUDA();
    run_scenario({.ranks = 1}, [](Rank&) {
        const UcpContext context;
        simulator::inject({"cuPointerGetAttributes", CUDA_ERROR_DEINITIALIZED, 1, true});
        EXPECT_TRUE(registers_host_memory(context));
        simulator::clear_faults();
    });
}

// Another thread may hold a lock of the sanitizer's allocator at the fork.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SKIP_IF_A_CHILD_CANNOT_ALLOCATE() GTEST_SKIP() << "a forked child may hang in a sanitizer"
#else
#define SKIP_IF_A_CHILD_CANNOT_ALLOCATE() void()
#endif

TEST(Process, AChildThatIsForkedWhileAPoolImportIsFreedDoesNotHangInItsOwnFree)
{
    SKIP_IF_A_CHILD_CANNOT_ALLOCATE();
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        auto buffer = allocate(node.rank.index() == owner ? Memory::pool : Memory::legacy, mib);
        if (node.rank.index() == owner) {
            offer(node, buffer->address(), mib);
            node.barrier();
            node.withdraw_offers();
            buffer.reset();
            node.barrier();
            return;
        }
        EXPECT_EQ(Remote(node).get(buffer->address(), mib), UCS_OK);
        EXPECT_TRUE(eventually(patches_are_in_place));
        std::atomic<bool> is_freeing{false};
        std::atomic<bool> has_forked{false};
        const simulator::ScopedHook hold("cuMemFreeAsync", simcuda::Moment::before,
                                         [&](const char*) {
                                             is_freeing = true;
                                             eventually([&] { return has_forked.load(); });
                                         });
        node.barrier();
        EXPECT_TRUE(eventually([&] { return is_freeing.load(); }));
        const pid_t child = fork();
        if (child == 0) {
            alarm(10);
            _exit(cuMemFree(buffer->address()) == CUDA_SUCCESS ? 1 : 0);
        }
        has_forked = true;
        int status = -1;
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
        EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 0; }));
        node.barrier();
    });
}

// The driver does not work in the child, as after Python's multiprocessing has forked.
TEST(Process, AForkedChildRegistersHostMemoryWithAUcxOfItsOwn)
{
    SKIP_IF_A_CHILD_CANNOT_ALLOCATE();
    run_scenario({.ranks = 1, .allows_other_messages = true}, [](Rank&) {
        const UcpContext parents;
        const pid_t child = fork();
        if (child == 0) {
            _exit(registers_host_memory(UcpContext()) ? 0 : 1);
        }
        int status = -1;
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
    });
}

TEST(Process, UcxMayCloseAndOpenAgain)
{
    // With one engine, each round needs the same streams.
    run_scenario({.options = by_kernel}, [](Rank& rank) {
        const Checked kept(mib, rank.index(), Memory::pool);
        std::optional<simcuda::Resources> after_first;
        for (uint64_t round = 1; round <= 3; ++round) {
            {
                const Node node(rank);
                offer(node, kept.address(), mib);
                Checked local(mib, 5);
                local.expect_seed(rank.other());
                EXPECT_EQ(Remote(node).get(local.address(), mib), UCS_OK);
                EXPECT_TRUE(local.is_as_expected());
                EXPECT_EQ(bytes_moved(), round * mib);
            }
            if (on_simcuda()) {
                after_first = after_first.value_or(simulator::resources());
                EXPECT_EQ(simulator::resources(), after_first);
            }
        }
    });
}

} // namespace
} // namespace ipcx::test
