// VMM memory that is used once is copied by its owner. What is used again is mapped.
#include "gtest/transport/fixture.h"

#include <sys/wait.h>

#include <csignal>

namespace ipcx::test {
namespace {

// Rank 0 sends these bytes of its buffer, and rank 1 receives them in the same place of its own.
void pass(const Node& node, const Buffer& buffer, size_t offset, size_t size)
{
    const CUdeviceptr address = buffer.address() + offset;
    EXPECT_EQ(node.rank.index() == 0 ? node.send(address, size) : node.receive(address, size),
              UCS_OK);
}

void with_chunks(size_t count, const std::function<void(const Node&, const Buffer&)>& body)
{
    for (const RunOptions& options : {messages_are_got, messages_are_put}) {
        run_nodes({.options = options}, [&](Node& node) {
            const VmmBuffer range(std::vector(count, chunk_size));
            range.write(random_bytes(range.size(), node.rank.index()));
            body(node, range);
            EXPECT_EQ(counter("fallbacks"), 0);
            node.barrier();
        });
    }
}

TEST(FirstUse, OfEachTensorInNewChunksMapsNone)
{
    with_chunks(4, [](const Node& node, const Buffer& range) {
        constexpr size_t tensor = 128 * kib;
        for (size_t offset = 0; offset < range.size(); offset += tensor) {
            pass(node, range, offset, tensor);
        }
        EXPECT_TRUE(same_bytes(range.read(), random_bytes(range.size(), 0)));
        EXPECT_EQ(sum_of_both(node, counter("proxy_bytes")), range.size());
        EXPECT_FALSE(eventually([] { return counter("cache_misses") != 0; }, 100ms));
    });
}

TEST(FirstUse, IsFollowedByAMappingOnceTheSameBytesAreSentAgain)
{
    with_chunks(3, [](const Node& node, const Buffer& range) {
        pass(node, range, 0, range.size());
        pass(node, range, 0, range.size());
        const bool copies = counter("proxy_bytes") != 0;
        // The slot that the proxy has used is mapped too, until it is freed.
        EXPECT_TRUE(
            eventually([&] { return counter("mapped_bytes") == (copies ? range.size() : 0); }));
        node.barrier();
        const uint64_t by_proxy = counter("proxy_bytes");
        range.write(random_bytes(range.size(), 5 + node.rank.index()));
        pass(node, range, 0, range.size());
        EXPECT_TRUE(same_bytes(range.read(), random_bytes(range.size(), 5)));
        EXPECT_EQ(counter("proxy_bytes"), by_proxy);
    });
}

TEST(FirstUse, OfEverMoreBytesOfOneChunkIsFollowedByAMapping)
{
    with_chunks(1, [](const Node& node, const Buffer& range) {
        constexpr size_t size = 16 * kib;
        for (size_t offset = 0; offset < range.size(); offset += size) {
            pass(node, range, offset, size);
        }
        EXPECT_TRUE(same_bytes(range.read(), random_bytes(range.size(), 0)));
        EXPECT_TRUE(counter("proxy_bytes") == 0 ||
                    eventually([] { return counter("mapped_regions") == 1; }));
    });
}

TEST(FirstUse, WaitsForNoOwnerWhileTheKeyIsUnpacked)
{
    run_nodes({.options = with({{"UCX_CUDA_IPCX_TIMEOUT", "60s"}})}, [](Node& node) {
        Checked buffer(mib, node.rank.index(), Memory::chunked_vmm);
        if (node.rank.index() == owner) {
            offer(node, buffer.address(), mib);
        } else {
            const PackedKey key = PackedKey::receive(node.rank, owner);
            node.rank.stop(owner);
            const Remote remote(node.worker, node.ep(), key);
            node.rank.resume(owner);
            EXPECT_EQ(counter("cache_misses"), 0);
            get_until_direct(remote, buffer.address(), mib);
        }
        node.barrier();
        buffer.expect_seed(owner);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

// The owner has a registered range of two chunks, and the importer's background thread has begun to
// import them slowly when `at_importer` and `at_owner` are called. `at_owner` unmaps the chunks.
void amid_a_background_import(const std::function<void(const Node&)>& at_importer,
                              const std::function<void(const Node&, VmmBuffer&)>& at_owner)
{
    run_nodes({}, [&](Node& node) {
        if (node.rank.index() == owner) {
            VmmBuffer range({chunk_size, chunk_size});
            offer(node, range.address(), range.size());
            node.barrier();
            at_owner(node, range);
            node.barrier();
            return;
        }
        std::atomic<bool> has_begun{false};
        const simulator::ScopedHook slowly("cuMemImportFromShareableHandle", simcuda::Moment::after,
                                           [&](const char*) {
                                               has_begun = true;
                                               std::this_thread::sleep_for(100ms);
                                           });
        const LegacyBuffer local(kib);
        const Remote remote(node);
        EXPECT_EQ(remote.put(local.address(), kib), UCS_OK);
        EXPECT_EQ(remote.put(local.address(), kib), UCS_OK);
        EXPECT_TRUE(eventually([&] { return has_begun.load(); }));
        node.barrier();
        at_importer(node);
        node.barrier();
    });
}

// Returns how many bytes have come back when the last cuMemUnmap returns.
size_t bytes_freed_by_unmapping(VmmBuffer& range)
{
    size_t before = 0;
    size_t after = 0;
    size_t total = 0;
    REQUIRE_CU_OK(cuMemGetInfo(&before, &total));
    range.unmap_chunk(0);
    range.unmap_chunk(1);
    REQUIRE_CU_OK(cuMemGetInfo(&after, &total));
    return after - before;
}

TEST(BackgroundImport, GivesTheChunksBackBeforeTheirUnmapReturns)
{
    SKIP_UNLESS_SIMCUDA();
    amid_a_background_import([](const Node&) {},
                             [](const Node&, VmmBuffer& range) {
                                 EXPECT_EQ(bytes_freed_by_unmapping(range), range.size());
                             });
}

TEST(BackgroundImport, LeavesNoChunkWithAChildThatIsForkedMeanwhile)
{
    SKIP_UNLESS_SIMCUDA();
    amid_a_background_import(
        [](const Node& node) {
            const pid_t child = fork();
            if (child == 0) {
                sleep(60);
                _exit(0);
            }
            ASSERT_GT(child, 0);
            EXPECT_TRUE(eventually([] { return counter("mapped_regions") == 1; }));
            node.barrier();
            node.barrier();
            kill(child, SIGKILL);
            EXPECT_EQ(waitpid(child, nullptr, 0), child);
        },
        [](const Node& node, VmmBuffer& range) {
            node.barrier();
            EXPECT_EQ(bytes_freed_by_unmapping(range), range.size());
            node.barrier();
        });
}

// Retaining it would activate the context again if the program had just reset its device.
TEST(BackgroundImport, OfVmmChunksRetainsNoPrimaryContext)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        const VmmBuffer range({chunk_size});
        if (node.rank.index() == owner) {
            offer(node, range.address(), range.size());
        } else {
            std::atomic<bool> has_retained{false};
            const simulator::ScopedHook watch(
                "cuDevicePrimaryCtxRetain", simcuda::Moment::before, [&](const char*) {
                    std::array<char, 16> name{};
                    pthread_getname_np(pthread_self(), name.data(), name.size());
                    has_retained = has_retained || std::string_view(name.data()) == "ipcx-pool";
                });
            get_until_direct(Remote(node), range.address(), kib);
            EXPECT_FALSE(has_retained);
        }
        node.barrier();
    });
}

TEST(FirstUse, WhoseMappingFailsGoesOnByProxyAndSaysWhy)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({}, [](Node& node) {
        Checked buffer(64 * kib, node.rank.index(), Memory::vmm);
        if (node.rank.index() == owner) {
            offer(node, buffer.address(), buffer.size());
        } else {
            simulator::inject(
                {"cuMemImportFromShareableHandle", CUDA_ERROR_NOT_SUPPORTED, 1, true});
            const Remote remote(node);
            const auto get = [&] {
                EXPECT_EQ(remote.get(buffer.address(), buffer.size()), UCS_OK);
            };
            EXPECT_TRUE(eventually([&] { return get(), counter("fallbacks_import_failed") != 0; }));
            EXPECT_FALSE(eventually([&] { return get(), counter("fallbacks") > 1; }, 100ms));
            simulator::clear_faults();
        }
        node.barrier();
        buffer.expect_seed(owner);
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

} // namespace
} // namespace ipcx::test
