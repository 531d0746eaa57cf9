// Each allocator's memory arrives: directly where it can be shared, and with an explanation where
// not.
#include "gtest/contract/contract.h"
#include "gtest/transport/fixture.h"

#include <dlfcn.h>

#include <deque>
#include <filesystem>
#include <set>

namespace ipcx::test {
namespace {

void expect_direct(const Node& node, Memory kind)
{
    SCOPED_TRACE(name_of(kind));
    const uint64_t before = bytes_moved(kind);
    constexpr size_t size = 5 * mib + 1;
    EXPECT_TRUE(get_and_put(node, kind, kind, size));
    EXPECT_TRUE(pass_message(node, size, 11, kind, kind));
    EXPECT_EQ(sum_of_both(node, bytes_moved(kind) - before), 3 * size);
}

TEST(Memory, EveryShareableKindGoesDirectlyToEveryOther)
{
    run_nodes({}, [](Node& node) {
        for (const Memory kind : shareable_kinds) {
            expect_direct(node, kind);
            for (const Memory other : shareable_kinds) {
                EXPECT_TRUE(get_and_put(node, kind, other, 70 * kib))
                    << name_of(kind) << " with " << name_of(other);
            }
        }
        EXPECT_EQ(counter("fallbacks"), 0);
    });
}

// The first component that detects a type decides it. Here ipcx is loaded before UCX's CUDA module,
// but in UCX's own folder of modules it may come later.
TEST(Memory, IpcxIsTheFirstComponent)
{
    run_scenario({.ranks = 1},
                 [](Rank&) { EXPECT_EQ(all_components().front(), component_named("cuda_ipcx")); });
}

// Sends between new allocations at one address again and again.
void expect_new_bytes_at_old_addresses(const Node& node, bool has_hooks)
{
    const Pool pool;
    uint64_t seed = 0;
    for (const Memory kind : {Memory::legacy, Memory::vmm, Memory::pool}) {
        std::set<CUdeviceptr> addresses;
        for (const size_t size : {2 * mib, 2 * mib, 4 * mib, 2 * mib}) {
            ++seed;
            const std::unique_ptr<Buffer> buffer =
                kind == Memory::pool ? std::make_unique<PoolBuffer>(size, pool.get())
                                     : allocate(kind, size);
            addresses.insert(buffer->address());
            const bool sends = node.rank.index() == 0;
            map_each_others(node, buffer->address(), size);
            buffer->write(random_bytes(size, sends ? seed : 0));
            EXPECT_EQ(sends ? node.send(buffer->address(), size)
                            : node.receive(buffer->address(), size),
                      UCS_OK);
            EXPECT_TRUE(same_bytes(read_device(buffer->address(), size), random_bytes(size, seed)))
                << name_of(kind);
        }
        EXPECT_LT(addresses.size(), 4) << "no address was reused, so this shows nothing";
        node.barrier();
        EXPECT_EQ(sum_of_both(node, kind == Memory::vmm && !has_hooks ? counter("proxy_bytes")
                                                                      : bytes_moved(kind)),
                  10 * mib);
    }
}

TEST(Memory, AReusedAddressGivesTheNewBytes)
{
    for (const RunOptions& options : {messages_are_got, messages_are_put}) {
        run_nodes({.options = options},
                  [](Node& node) { expect_new_bytes_at_old_addresses(node, true); });
    }
}

TEST(Memory, AReusedAddressGivesTheNewBytesWithTheHooksOff)
{
    run_nodes({.options = with({{"UCX_MEM_CUDA_HOOK_MODE", "none"},
                                {"UCX_MEMTYPE_CACHE", "n"},
                                {"UCX_RCACHE_ENABLE", "n"},
                                {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"}})},
              [](Node& node) {
                  EXPECT_FALSE(is_patched("cuMemUnmap")) << "the hooks seem to be on";
                  expect_new_bytes_at_old_addresses(node, false);
              });
}

TEST(Memory, AMessageOverKnownChunksCostsEachRankOneQueryForEach)
{
    SKIP_UNLESS_SIMCUDA();
    SKIP_WITHOUT_REGISTRATION_CACHE();
    run_nodes({.options = messages_are_got}, [](Node& node) {
        constexpr size_t chunks = 5;
        const VmmBuffer range(std::vector(chunks, 2 * mib));
        const auto queries = [] {
            return simulator::call_count("cuPointerGetAttributes") +
                   simulator::call_count("cuPointerGetAttribute") +
                   simulator::call_count("cuMemRetainAllocationHandle");
        };
        map_each_others(node, range.address(), range.size());
        // The look for unreported frees adds its queries to a round now and then.
        uint64_t least = UINT64_MAX;
        for (int round = 0; round < 6; ++round) {
            node.barrier();
            const uint64_t before = queries();
            EXPECT_EQ(node.rank.index() == 0 ? node.send(range.address() + 1, range.size() - 2)
                                             : node.receive(range.address() + 1, range.size() - 2),
                      UCS_OK);
            least = std::min(least, queries() - before);
        }
        EXPECT_EQ(least, chunks);
        node.barrier();
    });
}

TEST(Memory, LocalChunksAreAskedAboutOnceInEachRunOfTransfers)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.messages = {"is not allocated"}}, [](Node& node) {
        constexpr size_t chunks = 16;
        const Checked source(mib, 1);
        if (node.rank.index() == 1) {
            offer(node, source.address(), mib);
            node.barrier();
            return;
        }
        VmmBuffer local(std::vector(chunks, 2 * mib));
        const Remote remote(node);
        const auto questions_for_reading_into_each = [&] {
            const uint64_t before = simulator::call_count("cuMemGetAccess");
            for (size_t index = 0; index < 2 * chunks; ++index) {
                const CUdeviceptr chunk = local.chunks()[index * 5 % chunks].address;
                remote.get_and_forget(chunk + index / chunks * mib, mib);
            }
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            for (size_t at = 0; at < local.size(); at += mib) {
                EXPECT_TRUE(
                    same_bytes(read_device(local.address() + at, mib), random_bytes(mib, 1)));
            }
            return simulator::call_count("cuMemGetAccess") - before;
        };
        EXPECT_EQ(questions_for_reading_into_each(), chunks);
        local.unmap_chunk(3);
        EXPECT_EQ(remote.get(local.chunks()[3].address, mib), UCS_ERR_INVALID_ADDR);
        local.map_chunk(3);
        EXPECT_EQ(questions_for_reading_into_each(), chunks);

        // The kernel would fault here, and kill the context.
        const CUmemAccessDesc access =
            device_access(current_device(), CU_MEM_ACCESS_FLAGS_PROT_READ);
        REQUIRE_CU_OK(cuMemSetAccess(local.address(), 2 * mib, &access, 1));
        const uint64_t launches = simulator::call_count("cuLaunchKernel");
        EXPECT_EQ(remote.put(local.address(), mib), UCS_OK);
        EXPECT_EQ(simulator::call_count("cuLaunchKernel"), launches);
        node.barrier();
    });
}

TEST(Memory, WhatCannotBeMappedIsExplainedOnce)
{
    const RunResult result =
        run_nodes({.options = with({{"UCX_LOG_LEVEL", "diag"}})}, [](Node& node) {
            for (const Memory kind : {Memory::private_vmm, Memory::default_pool,
                                      Memory::private_pool, Memory::managed}) {
                SCOPED_TRACE(name_of(kind));
                EXPECT_FALSE(get_and_put(node, kind, kind, mib));
            }
            EXPECT_NE(sum_of_both(node, counter("fallbacks_pool_not_exportable")), 0);
            EXPECT_EQ(sum_of_both(node, counter("fallbacks_vmm_not_exportable")), 1);
            EXPECT_EQ(sum_of_both(node, counter("fallbacks_managed")), 1);
            // Only the memory that the peer maps has to be shareable.
            EXPECT_TRUE(get_and_put(node, Memory::private_vmm, Memory::legacy, mib));
        });
    for (const char* reason :
         {"its memory pool is not IPC-enabled",
          "is copied by its owner: it lies in VMM chunks made without", "it is managed memory"}) {
        EXPECT_EQ(count_of(result.output.at(0), reason), 1) << reason;
    }
}

TEST(Memory, AnImportedChunkIsCopiedByItsImporter)
{
    run_nodes({}, [](Node& node) {
        constexpr size_t size = 2 * mib;
        if (node.rank.index() == 0) {
            const VmmBuffer original({size});
            original.write(random_bytes(size, 1));
            node.rank.send_descriptor(1, export_chunk(original.chunks()[0].handle).get());
            const LegacyBuffer local(size);
            EXPECT_EQ(Remote(node).get(local.address(), size), UCS_OK);
            EXPECT_TRUE(same_bytes(local.read(), original.read()));
            EXPECT_EQ(counter("proxy_bytes"), size);
            node.barrier();
            return;
        }
        const CUmemGenericAllocationHandle chunk = import_chunk(node.rank.receive_descriptor(0));
        const CUdeviceptr address = map_chunk(chunk, size);
        offer(node, address, size);
        node.barrier();
        EXPECT_CU_OK(cuMemUnmap(address, size));
        EXPECT_CU_OK(cuMemAddressFree(address, size));
        EXPECT_CU_OK(cuMemRelease(chunk));
    });
}

TEST(Memory, AGraphsAllocationIsNamedAsTheCauseOfStaging)
{
    if (on_simcuda()) {
        GTEST_SKIP() << "simcuda has no graphs";
    }
    using Instantiate = CUresult (*)(CUgraphExec*, CUgraph, unsigned long long);
    using Launch = CUresult (*)(CUgraphExec, CUstream);
    run_nodes({.messages = {"a CUDA graph has allocated it"}}, [](Node& node) {
        const Stream stream;
        CUdeviceptr address = 0;
        CUgraph graph = nullptr;
        CUgraphExec executable = nullptr;
        REQUIRE_CU_OK(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED));
        REQUIRE_CU_OK(cuMemAllocAsync(&address, mib, stream.get()));
        REQUIRE_CU_OK(cuStreamEndCapture(stream.get(), &graph));
        REQUIRE_CU_OK(reinterpret_cast<Instantiate>(
            dlsym(RTLD_DEFAULT, "cuGraphInstantiateWithFlags"))(&executable, graph, 0));
        REQUIRE_CU_OK(reinterpret_cast<Launch>(dlsym(RTLD_DEFAULT, "cuGraphLaunch"))(executable,
                                                                                     stream.get()));
        REQUIRE_CU_OK(cuStreamSynchronize(stream.get()));
        write_device(address, random_bytes(mib, node.rank.index()));
        EXPECT_EQ(node.rank.index() == 0 ? node.send(address, mib) : node.receive(address, mib),
                  UCS_OK);
        EXPECT_TRUE(same_bytes(read_device(address, mib), random_bytes(mib, 0)));
    });
}

TEST(Memory, SmallBuffersAreNotWorthAWarningUnlessStrict)
{
    const auto body = [](Node& node) {
        for (int round = 0; round < 3; ++round) {
            get_and_put(node, Memory::legacy, Memory::private_vmm, kib);
        }
    };
    const auto lines = [](const RunResult& result, const char* level) {
        std::istringstream output(result.output.at(0));
        size_t count = 0;
        for (std::string line; std::getline(output, line);) {
            count += count_of(line, level) * count_of(line, "a GPU buffer of 1024 bytes");
        }
        return count;
    };
    const RunResult quiet = run_nodes({.options = with({{"UCX_LOG_LEVEL", "diag"}})}, body);
    const RunResult strict = run_nodes(
        {.options = with({{"UCX_CUDA_IPCX_STRICT", "Yes"}}), .messages = {"without a handle type"}},
        body);
    if (quiet.passed && strict.passed) {
        EXPECT_EQ(lines(quiet, "DIAG "), 1);
        EXPECT_EQ(lines(strict, "ERROR"), 3);
    }
}

TEST(Memory, TheDebugLevelShowsEachImportAndCloseAndTheEngine)
{
    const auto body = [](Node& node) {
        for (int round = 0; round < 3; ++round) {
            EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::vmm, mib));
            EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 0; }));
            node.barrier();
        }
    };
    for (const std::string level : {"debug", "diag"}) {
        const RunResult result = run_nodes(
            {.options = with({{"UCX_LOG_LEVEL", level}, {"UCX_CUDA_IPCX_ENGINE", "driver"}})},
            body);
        const auto lines = [&](const char* text) { return count_of(result.output.at(0), text); };
        const size_t shown = level == "debug" ? 1 : 0;
        EXPECT_EQ(lines("cuda_ipcx: imported "), 3 * shown);
        EXPECT_EQ(lines("cuda_ipcx: closed "), 3 * shown);
        EXPECT_EQ(lines("copies by the driver engine"), shown);
    }
}

TEST(Memory, OneRefusalOfTheDriverStopsNoOtherSharing)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        simulator::inject({.call = "cuIpcOpenMemHandle", .result = CUDA_ERROR_MAP_FAILED});
        get_and_put(node, Memory::legacy, Memory::legacy, mib);
        simulator::clear_faults();
        EXPECT_EQ(sum_of_both(node, counter("fallbacks_import_failed")), 1);
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, mib));
        EXPECT_EQ(sum_of_both(node, counter("proxy_bytes")), 2 * mib);
    });
}

TEST(Memory, AHandleThatTheProgramHasOpenedTooOutlivesEitherClose)
{
    run_scenario({}, [](Rank& rank) {
        std::optional<Node> node(rank);
        if (rank.index() == 1) {
            const LegacyBuffer buffer(2 * mib);
            buffer.write(random_bytes(mib, 1));
            CUipcMemHandle handle{};
            ASSERT_CU_OK(cuIpcGetMemHandle(&handle, buffer.address()));
            rank.send(0, handle);
            offer(*node, buffer.address(), mib);
            node.reset();
            rank.barrier();
            return;
        }
        const auto handle = rank.receive<CUipcMemHandle>(1);
        CUdeviceptr own = 0;
        Checked local(mib, 2);
        local.expect_seed(1);
        ASSERT_CU_OK(cuIpcOpenMemHandle(&own, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        {
            const Remote remote(*node);
            EXPECT_CU_OK(cuIpcCloseMemHandle(own));
            EXPECT_EQ(remote.get(local.address(), mib), UCS_OK);
            EXPECT_TRUE(local.is_as_expected());
            EXPECT_EQ(bytes_moved(), mib);
            ASSERT_CU_OK(cuIpcOpenMemHandle(&own, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        }
        node.reset();
        EXPECT_TRUE(same_bytes(read_device(own, mib), random_bytes(mib, 1)));
        EXPECT_CU_OK(cuIpcCloseMemHandle(own));
        rank.barrier();
    });
}

// Across networks, UCP needs shared memory for its own messages.
Environment across_containers()
{
    return {{"UCX_TLS", "self,posix,cuda_copy,cuda_ipcx"},
            {"UCX_POSIX_USE_PROC_LINK", "n"},
            {"UCX_NET_DEVICES", std::nullopt}};
}

TEST(Containers, BetweenEqualPidsOnlyCudaMallocMemoryNeedsItsOwner)
{
    run_nodes({.options = {.environment = {{"UCX_TLS", "self,tcp,cuda_copy,cuda_ipcx"}},
                           .pid_namespaces = true}},
              [](Node& node) {
                  for (const Memory kind : {Memory::vmm, Memory::chunked_vmm, Memory::pool}) {
                      expect_direct(node, kind);
                  }
                  pass_message(node, mib, 1);
                  get_and_put(node, Memory::legacy, Memory::legacy, mib);
                  EXPECT_EQ(sum_of_both(node, counter("proxy_bytes")), 3 * mib);
              });
}

TEST(Containers, ASharedDirectoryJoinsNetworkNamespaces)
{
    std::string directory = std::filesystem::temp_directory_path() / "ipcx test XXXXXX";
    ASSERT_NE(mkdtemp(directory.data()), nullptr);
    Environment environment = across_containers();
    environment["UCX_CUDA_IPCX_DIR"] = directory;
    run_nodes({.options = {.environment = environment, .network_namespaces = true}},
              [](Node& node) {
                  for (const Memory kind : shareable_kinds) {
                      expect_direct(node, kind);
                  }
              });
    EXPECT_TRUE(std::filesystem::is_empty(directory));
    std::filesystem::remove_all(directory);
}

TEST(Containers, WithoutTheChannelLegacyAndFabricKeysStillWork)
{
    Environment environment = across_containers();
    environment["SIMCUDA_FABRIC"] = "all";
    const RunResult result =
        run_nodes({.options = {.environment = environment, .network_namespaces = true},
                   .messages = {"UCX_CUDA_IPCX_DIR"}},
                  [](Node& node) {
                      expect_direct(node, Memory::legacy);
                      EXPECT_FALSE(get_and_put(node, Memory::legacy, Memory::vmm, mib));
                      EXPECT_FALSE(get_and_put(node, Memory::legacy, Memory::pool, mib));
                      if (!on_simcuda()) {
                          return;
                      }
                      const VmmBuffer chunk({2 * mib}, CU_MEM_HANDLE_TYPE_FABRIC);
                      const PoolBuffer pooled(2 * mib, CU_MEM_HANDLE_TYPE_FABRIC);
                      for (const Buffer* buffer : std::array<const Buffer*, 2>{&chunk, &pooled}) {
                          buffer->write(random_bytes(mib, node.rank.index()));
                          offer(node, buffer->address(), mib);
                          Checked local(mib, 5);
                          const uint64_t before = bytes_moved();
                          EXPECT_EQ(Remote(node).get(local.address(), mib), UCS_OK);
                          local.expect_seed(node.rank.other());
                          EXPECT_TRUE(local.is_as_expected());
                          EXPECT_EQ(bytes_moved() - before, mib);
                          node.barrier();
                      }
                  });
    for (const std::string& output : result.output) {
        EXPECT_LE(count_of(output, "UCX_CUDA_IPCX_DIR"), 1);
    }
}

TEST(Containers, WithoutTheChannelATransferOfHostMemoryWaitsForALongFree)
{
    run_nodes({.options = {.environment = across_containers(), .network_namespaces = true},
               .messages = {"UCX_CUDA_IPCX_DIR"}},
              [](Node& node) {
                  const bool owns = node.rank.index() == owner;
                  Checked buffer(mib, node.rank.index(), owns ? Memory::legacy : Memory::pinned);
                  if (owns) {
                      offer(node, buffer.address(), mib);
                  } else {
                      const Remote remote(node);
                      auto freed = std::make_unique<LegacyBuffer>(mib);
                      WaitingKernel kernel;
                      kernel.start({.time_limit = 500ms});
                      const auto freeing = in_background([&] { freed.reset(); });
                      EXPECT_EQ(freeing.wait_for(100ms), std::future_status::timeout);
                      EXPECT_EQ(remote.get(buffer.address(), mib), UCS_OK);
                      EXPECT_EQ(counter("legacy_bytes"), mib);
                  }
                  node.barrier();
                  buffer.expect_seed(owner);
                  EXPECT_TRUE(buffer.is_as_expected());
              });
}

// Every rank sends to every other.
void all_to_all(const Node& node, Memory kind)
{
    constexpr size_t size = 96 * kib;
    const int count = node.rank.size();
    const Checked source(size, node.rank.index(), kind);
    for (int step = 1; step < count; ++step) {
        const int from = (node.rank.index() + count - step) % count;
        Checked target(size, 99, kind);
        const int to = (node.rank.index() + step) % count;
        const Exposed exposed(node.context, target.address(), size);
        exposed.key().send(node.rank, from);
        map_in_advance(node.ep(to), PackedKey::receive(node.rank, to));
        ucs_status_ptr_t sending = ucp_tag_send_nbx(node.ep(to), as_pointer(source.address()), size,
                                                    node.rank.index(), &plain);
        EXPECT_EQ(node.receive(target.address(), size, from), UCS_OK);
        EXPECT_EQ(node.worker.wait(sending), UCS_OK);
        target.expect_seed(from);
        EXPECT_TRUE(target.is_as_expected());
    }
    node.barrier();
}

Scenario eight_ranks(const std::function<std::string(int)>& visible_devices)
{
    Scenario scenario{.ranks = 8, .options = with({{"SIMCUDA_DEVICES", "8"}})};
    for (int rank = 0; rank < 8; ++rank) {
        scenario.options.ranks[rank].environment["CUDA_VISIBLE_DEVICES"] = visible_devices(rank);
    }
    return scenario;
}

TEST(SeveralGpus, EightRanksWithPermutedDevices)
{
    SKIP_UNLESS_SIMCUDA();
    const auto permuted = [](int rank) {
        std::string list = std::to_string(rank);
        for (int i = 1; i < 8; ++i) {
            list += "," + std::to_string((rank + 3 * i) % 8);
        }
        return list;
    };
    run_nodes(eight_ranks(permuted), [](Node& node) {
        for (const Memory kind : {Memory::legacy, Memory::chunked_vmm, Memory::pool}) {
            all_to_all(node, kind);
            EXPECT_EQ(bytes_moved(kind), 7 * 96 * kib) << name_of(kind);
        }
        EXPECT_EQ(simulator::resources().active_contexts, 1);
    });
}

TEST(SeveralGpus, EightRanksThatEachSeeOneDevice)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes(eight_ranks([](int rank) { return std::to_string(rank); }), [](Node& node) {
        for (const Memory kind : {Memory::legacy, Memory::chunked_vmm, Memory::pool}) {
            all_to_all(node, kind);
            EXPECT_EQ(bytes_moved(kind), 7 * 96 * kib) << name_of(kind);
        }
    });
}

TEST(SeveralGpus, OneKeyServesTwoLocalDevices)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = with({{"SIMCUDA_DEVICES", "2"}})}, [](Node& node) {
        const PrimaryContext second(1);
        for (const Memory kind : shareable_kinds) {
            const Checked own(300 * kib, node.rank.index(), kind);
            offer(node, own.address(), own.size());
            const Remote remote = mapped_remote(node);
            for (const int device : {0, 1}) {
                const PrimaryContext current(device);
                Checked local(own.size(), 5);
                local.expect_seed(node.rank.other());
                // Many small pieces, which between two GPUs are the kernel's.
                for (size_t at = own.size(); at != 0;) {
                    at -= 3 * kib;
                    ucp_request_free(remote.post_get(local.address(at), 3 * kib, at));
                }
                EXPECT_EQ(node.worker.flush(), UCS_OK);
                EXPECT_TRUE(local.is_as_expected()) << name_of(kind) << " to GPU " << device;
            }
            node.barrier();
        }
        EXPECT_EQ(bytes_moved(), shareable_kinds.size() * 2 * 300 * kib);
        EXPECT_EQ(counter("cache_misses"), shareable_kinds.size());
    });
}

TEST(Memory, ADeviceWithoutPoolsOrVmmWorks)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = with({{"SIMCUDA_POOLS", "none"}, {"SIMCUDA_VMM", "none"}})},
              [](Node& node) { expect_direct(node, Memory::legacy); });
}

} // namespace
} // namespace ipcx::test
