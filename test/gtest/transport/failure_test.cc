// Bad input and driver faults end in an error or in UCX's fallback, with a message, and nothing
// else.
#include "gtest/transport/fixture.h"

#include "rkey/packed_rkey.h"

namespace ipcx::test {
namespace {

// Rank 1 offers a buffer of seed 1, which nothing may change.
void against_a_target(Scenario scenario, const std::function<void(Node&, PackedKey)>& body,
                      const NodeOptions& options = {})
{
    run_nodes(std::move(scenario), options, [&](Node& node) {
        if (node.rank.index() == 0) {
            body(node, PackedKey::receive(node.rank, 1));
            node.barrier();
            return;
        }
        const Checked target(mib, 1);
        offer(node, target.address(), mib);
        node.barrier();
        EXPECT_TRUE(target.is_as_expected());
    });
}

void expect_a_good_get(const Remote& remote, size_t size = mib)
{
    Checked local(size, 2);
    EXPECT_EQ(remote.get(local.address(), size), UCS_OK);
    local.expect(std::span<const uint8_t>(random_bytes(mib, 1)).first(size));
    EXPECT_TRUE(local.is_as_expected());
}

TEST(BadInput, ACorruptKeyAndOneOfAnotherVersionAreStaged)
{
    against_a_target({.messages = {"its key is corrupt", "its key is of another version of ipcx"}},
                     [](Node& node, const PackedKey& key) {
                         for (const size_t byte : {size_t{0}, offsetof(PackedRkey, bounds)}) {
                             PackedKey spoiled = key;
                             spoiled.own_part()[byte] ^= 8;
                             expect_a_good_get(Remote(node.worker, node.ep(), spoiled));
                         }
                         EXPECT_EQ(bytes_moved(), 0);
                         EXPECT_EQ(counter("fallbacks_corrupt_key"), 1);
                         EXPECT_EQ(counter("fallbacks_other_version"), 1);
                     });
}

TEST(BadInput, RangesOutsideTheKeyOrTheLocalAllocationAreRefused)
{
    against_a_target(
        {.messages = {"the range lies outside the key", "runs past its allocation"}},
        [](Node& node, const PackedKey& key) {
            const Remote remote(node.worker, node.ep(), key);
            const Checked local(mib, 2);
            // The first two are still within the peer's allocation.
            for (const size_t offset :
                 std::array<size_t, 4>{1, SIZE_MAX, 64 * gib, 0 - key.address - 5}) {
                EXPECT_EQ(remote.put(local.address(), mib, offset), UCS_ERR_INVALID_ADDR);
                EXPECT_EQ(remote.get(local.address(), mib, offset), UCS_ERR_INVALID_ADDR);
            }
            EXPECT_TRUE(local.is_as_expected());

            VmmBuffer with_a_hole({2 * mib, 2 * mib});
            with_a_hole.unmap_chunk(1);
            const LegacyBuffer legacy(2 * mib);
            for (const CUdeviceptr start : {legacy.address(), with_a_hole.address()}) {
                // Registered first: UCX's own look at a bad range is not under test.
                const Exposed whole(node.context, start, 2 * mib);
                ucp_request_param_t params{};
                params.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
                params.memory_type = UCS_MEMORY_TYPE_CUDA;
                EXPECT_EQ(
                    node.worker.wait(ucp_get_nbx(node.ep(), as_pointer(start + 2 * mib - 100), 101,
                                                 remote.address(), remote.key(), &params)),
                    UCS_ERR_INVALID_ADDR);
            }
            EXPECT_CU_OK(cuCtxSynchronize());
            expect_a_good_get(remote);
            EXPECT_EQ(bytes_moved(), mib);
        });
}

TEST(BadInput, TheKernelNeverGetsMemoryThatItCouldFaultOn)
{
    against_a_target({.options = by_kernel, .allows_other_messages = true},
                     [](Node& node, const PackedKey& key) {
                         const Remote remote(node.worker, node.ep(), key);
                         const VmmBuffer read_only({2 * mib});
                         expect_a_good_get(remote, kib);
                         EXPECT_EQ(remote.get(read_only.address(), kib), UCS_OK);
                         EXPECT_EQ(counter("kernel_transfers"), 2);

                         // Rights change without a new buffer id.
                         const CUmemAccessDesc reading =
                             device_access(0, CU_MEM_ACCESS_FLAGS_PROT_READ);
                         ASSERT_CU_OK(cuMemSetAccess(read_only.address(), 2 * mib, &reading, 1));
                         EXPECT_EQ(remote.put(read_only.address(), kib), UCS_OK);
                         EXPECT_EQ(counter("driver_transfers"), 1);
                         EXPECT_CU_OK(cuCtxSynchronize());
                     });
}

TEST(BadInput, AKeyUnpackedAfterItsFreeGivesAnErrorEvenAtAReusedAddress)
{
    run_nodes({.messages = {"the key's owner has freed the memory"}}, [](Node& node) {
        for (const Memory kind : shareable_kinds) {
            if (node.rank.index() == 1) {
                PackedKey stale;
                {
                    const Checked freed(mib, 1, kind);
                    stale = Exposed(node.context, freed.address(), mib).key();
                }
                const Checked successor(mib, 2, kind);
                stale.send(node.rank, 0);
                node.barrier();
                EXPECT_TRUE(successor.is_as_expected());
                continue;
            }
            const Remote remote(node);
            const Checked local(mib, 3);
            EXPECT_EQ(remote.get(local.address(), mib), UCS_ERR_INVALID_ADDR) << name_of(kind);
            EXPECT_EQ(remote.put(local.address(), mib), UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(local.is_as_expected());
            EXPECT_EQ(counter("mapped_regions"), 0);
            node.barrier();
        }
    });
}

TEST(DriverFault, ARefusedSetUpCallCostsSpeedAndNoTransfer)
{
    SKIP_UNLESS_SIMCUDA();
    const std::array calls{
        "cuLaunchKernel",       "cuMemHostRegister", "cuStreamCreateWithPriority",
        "cuStreamWriteValue32", "cuMemcpyDtoHAsync", "cuEventCreate",
        "cuEventRecord"};
    // Each alone, then all at once.
    for (size_t refused = 0; refused <= calls.size(); ++refused) {
        const char* const engine = refused == 4 ? "bounce" : "auto";
        against_a_target(
            {.options = with({{"UCX_CUDA_IPCX_ENGINE", engine}})},
            [&](Node& node, const PackedKey& key) {
                const Remote remote(node.worker, node.ep(), key);
                Checked local(mib, 2);
                for (size_t i = 0; i < calls.size(); ++i) {
                    if (refused == i || refused == calls.size()) {
                        simulator::inject({calls[i], CUDA_ERROR_OUT_OF_MEMORY, 1, true});
                    }
                }
                for (size_t at = 0; at < mib; at += 4 * kib) {
                    remote.get_and_forget(local.address(at), 4 * kib, at);
                }
                EXPECT_EQ(node.worker.flush(node.ep()), UCS_OK) << refused;
                simulator::clear_faults();
                local.expect_seed(1);
                EXPECT_TRUE(local.is_as_expected()) << refused;
                EXPECT_EQ(bytes_moved(), mib);
            });
    }
}

// Rank 0 puts 1,100 blocks as NIXL does, after `prepare`. Rank 1 learns which have landed.
void put_blocks(Scenario scenario, const std::function<void(Node&)>& prepare,
                const std::function<void(Node&)>& finish,
                const std::function<void(const std::string& landed)>& check)
{
    constexpr size_t blocks = 1100;
    run_nodes(std::move(scenario), {.error_handling = true}, [&](Node& node) {
        const LegacyBuffer buffer(blocks * kib);
        buffer.write(Bytes(buffer.size(), node.rank.index() == 0 ? 'y' : 'n'));
        if (node.rank.index() == 1) {
            offer(node, buffer.address(), buffer.size());
            node.barrier();
            const Bytes bytes = buffer.read();
            std::string landed;
            for (size_t at = 0; at < bytes.size(); at += kib) {
                landed += static_cast<char>(bytes[at]);
            }
            check(landed);
            return;
        }
        const Remote remote(node);
        prepare(node);
        for (size_t at = 0; at < buffer.size(); at += kib) {
            ucs_status_ptr_t request = remote.post_put(buffer.address() + at, 100, at);
            if (UCS_PTR_IS_PTR(request)) {
                ucp_request_free(request);
            }
        }
        finish(node);
        node.barrier();
    });
}

TEST(DriverFault, ForgottenPutsAllLandThoughALaunchIsRefused)
{
    SKIP_UNLESS_SIMCUDA();
    put_blocks(
        {}, [](Node&) { simulator::inject({.call = "cuLaunchKernel"}); },
        [](Node& node) {
            EXPECT_EQ(node.worker.flush(node.ep()), UCS_OK);
            EXPECT_EQ(simulator::fired_faults().count, 1);
        },
        [](const std::string& landed) { EXPECT_EQ(landed.find('n'), std::string::npos); });
}

TEST(DriverFault, ALostPutFailsItsEndpointAndNothingBehindItLands)
{
    SKIP_UNLESS_SIMCUDA();
    put_blocks(
        {.options = with({{"UCX_CUDA_IPCX_ENGINE", "driver"}}),
         .messages = {"cuMemcpyAsync failed with CUDA_ERROR_UNKNOWN"},
         .allows_other_messages = true},
        [](Node&) { simulator::inject({.call = "cuMemcpyAsync", .nth = 700}); },
        [](Node& node) {
            // UCP cancels the endpoint's other lanes, and the flush keeps the first error.
            const ucs_status_t flushed = node.worker.flush(node.ep());
            EXPECT_TRUE(flushed == UCS_ERR_IO_ERROR || flushed == UCS_ERR_CANCELED) << flushed;
            EXPECT_TRUE(eventually(node.worker, [&] {
                return node.worker.failure_of(node.ep()) == UCS_ERR_IO_ERROR;
            }));
        },
        [](const std::string& landed) {
            EXPECT_EQ(landed, std::string(699, 'y') + std::string(401, 'n'));
        });
}

TEST(DriverFault, WithoutTheKernelOrTheStreamsSignalCopiesStillEnd)
{
    SKIP_UNLESS_SIMCUDA();
    for (const bool sleeps : {false, true}) {
        against_a_target(
            {.options = with({{"SIMCUDA_FAULTS", "cuModuleLoadData:CUDA_ERROR_INVALID_PTX,"
                                                 "cuStreamWriteValue32:CUDA_ERROR_NOT_SUPPORTED"}}),
             .messages =
                 {"the copy kernel cannot be loaded on GPU 0, so small transfers are slower"}},
            [](Node& node, const PackedKey& key) {
                expect_a_good_get(Remote(node.worker, node.ep(), key));
                EXPECT_EQ(counter("driver_bytes"), mib);
            },
            {.sleeps = sleeps});
    }
}

void expect_a_fault_to_end_every_transfer(const std::string& engine, bool sleeps)
{
    SCOPED_TRACE(engine);
    const RunOptions options =
        with({{"UCX_TLS", "self,sm,cuda_copy,cuda_ipcx"}, {"UCX_CUDA_IPCX_ENGINE", engine}});
    run_ranks(2, options, [&](Rank& rank) {
        const PrimaryContext context;
        Node node(rank, {.sleeps = sleeps});
        CUdeviceptr buffer = 0; // Not freed: after the fault, that fails too.
        ASSERT_CU_OK(cuMemAlloc(&buffer, 8 * mib));
        if (rank.index() == 1) {
            offer(node, buffer, 8 * mib);
            return;
        }
        const Remote remote(node);
        ASSERT_EQ(remote.get(buffer, kib), UCS_OK);
        ASSERT_EQ(remote.get(buffer, 8 * mib), UCS_OK);
        std::vector<ucs_status_ptr_t> requests;
        {
            const simulator::PausedStreams paused;
            simulator::fail_work();
            for (const size_t size : {mib, kib, kib}) {
                requests.push_back(remote.post_get(buffer, size));
            }
        }
        uint64_t failed = 0;
        for (ucs_status_ptr_t request : requests) {
            // If the doomed work is slow to begin, another engine may finish the copy first.
            if (const ucs_status_t status = node.worker.wait(request);
                status != UCS_OK || engine != "auto") {
                EXPECT_EQ(status, UCS_ERR_IO_ERROR);
                ++failed;
            }
        }
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
        EXPECT_EQ(remote.get(buffer, 8 * mib), UCS_ERR_IO_ERROR);
        EXPECT_GE(counter("failed_transfers"), failed);
        EXPECT_EQ(node.worker.flush(node.ep()), UCS_ERR_IO_ERROR);
    });
}

TEST(DriverFault, AFaultInTheContextEndsEveryTransferAndWakesASleeper)
{
    SKIP_UNLESS_SIMCUDA();
    for (const char* engine : {"kernel", "bounce", "auto"}) {
        for (const bool sleeps : {false, true}) {
            expect_a_fault_to_end_every_transfer(engine, sleeps);
        }
    }
}

TEST(DriverFault, AFailedCloseWarnsAndLeavesContextsAsTheyWere)
{
    SKIP_UNLESS_SIMCUDA();
    const RunOptions options =
        with({{"UCX_TLS", "self,sm,cuda_copy,cuda_ipcx"}, {"SIMCUDA_DEVICES", "2"}});
    const RunResult result = run_ranks(2, options, [](Rank& rank) {
        const PrimaryContext context;
        const LegacyBuffer kept(mib);
        std::optional<Node> node(rank);
        offer(*node, kept.address(), mib);
        EXPECT_EQ(Remote(*node).size(), mib);
        simulator::inject({.call = "cuIpcCloseMemHandle", .result = CUDA_ERROR_MAP_FAILED});
        const simcuda::Resources before = simulator::resources();
        std::thread([&] {
            node.reset();
            EXPECT_EQ(current_context(), nullptr);
        }).join();
        EXPECT_EQ(simulator::resources().active_contexts, 1);
        EXPECT_EQ(simulator::resources().primary_retains, before.primary_retains);
        rank.barrier();
    });
    for (const std::string& output : result.output) {
        EXPECT_EQ(count_of(output, "WARN  cuda_ipcx: cuIpcCloseMemHandle failed with "
                                   "CUDA_ERROR_MAP_FAILED; leaked a mapping"),
                  1)
            << output;
    }
}

} // namespace
} // namespace ipcx::test
