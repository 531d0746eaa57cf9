// A free stalls the driver while it waits for a kernel, which waits for a transfer of host memory.
#include "gtest/transport/fixture.h"

#include <cstring>

namespace ipcx::test {
namespace {

constexpr uint32_t awaited = 1;

Bytes flagged_bytes()
{
    Bytes bytes = random_bytes(mib, 1);
    std::memcpy(bytes.data(), &awaited, sizeof(awaited));
    return bytes;
}

class RegisteredBuffer : public PageableBuffer {
public:
    explicit RegisteredBuffer(size_t size) : PageableBuffer(size)
    {
        REQUIRE_CU_OK(cuMemHostRegister(pointer(), size, 0));
    }
    ~RegisteredBuffer() override { EXPECT_CU_OK(cuMemHostUnregister(pointer())); }
};

template <typename Kind>
std::unique_ptr<Buffer> make()
{
    return std::make_unique<Kind>(mib);
}

// Does `action` while another thread frees memory, and so waits for the kernel that waits for
// `flag`.
void inside_a_free(std::unique_ptr<Buffer> freed, const Buffer& flag,
                   const std::function<void()>& action)
{
    WaitingKernel kernel;
    kernel.start({.word = flag.address(), .value = awaited});
    const auto freeing = in_background([&] { freed.reset(); });
    EXPECT_EQ(freeing.wait_for(100ms), std::future_status::timeout);
    action();
    EXPECT_TRUE(kernel.finish());
}

class InsideAFree : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(InsideAFree);

TEST_P(InsideAFree, AFlagReachesTheOwnersHostMemory)
{
    for (const auto make_freed : {make<LegacyBuffer>, make<PinnedBuffer>, make<RegisteredBuffer>}) {
        run_by_proxy([&](Node& node) {
            if (node.rank.index() == importer) {
                const LegacyBuffer source(mib);
                write_device(source.address(), flagged_bytes());
                const Remote remote(node);
                node.barrier();
                EXPECT_EQ(remote.put(source.address(), sizeof(awaited)), UCS_OK);
                node.barrier();
                return;
            }
            const PinnedBuffer flag(4);
            offer(node, flag.address(), 4);
            inside_a_free(make_freed(), flag, [&] {
                node.barrier();
                node.barrier();
            });
        });
    }
}

TEST_P(InsideAFree, HostMemoryReachesAPeersGpu)
{
    for (const Memory kind : {Memory::legacy, Memory::vmm, Memory::default_pool}) {
        run_by_proxy([&](Node& node) {
            if (node.rank.index() == owner) {
                const std::unique_ptr<Buffer> target = allocate(kind, mib);
                offer(node, target->address(), mib);
                node.barrier();
                return;
            }
            const Remote remote(node);
            const Bytes sent = flagged_bytes();
            const PinnedBuffer fetched(mib);
            inside_a_free(make<LegacyBuffer>(), fetched, [&] {
                EXPECT_EQ(remote.put(reinterpret_cast<CUdeviceptr>(sent.data()), mib), UCS_OK);
                EXPECT_EQ(node.worker.flush(), UCS_OK);
                EXPECT_EQ(remote.get(fetched.address() + kib, mib - kib, kib), UCS_OK);
                EXPECT_EQ(remote.get(fetched.address(), kib), UCS_OK);
            });
            EXPECT_TRUE(same_bytes(fetched.read(), sent));
            node.barrier();
        });
    }
}

// Each other rank offers flagged bytes in memory of its kind.
void with_owners(const std::vector<Memory>& kinds, const std::function<void(Node&)>& body)
{
    run_nodes({.ranks = 1 + static_cast<int>(kinds.size())}, [&](Node& node) {
        std::unique_ptr<Buffer> source;
        std::optional<Exposed> exposed;
        if (node.rank.index() == importer) {
            body(node);
        } else {
            source = allocate(kinds[node.rank.index() - 1], mib);
            write_device(source->address(), flagged_bytes());
            exposed.emplace(node.context, source->address(), mib).key().send(node.rank, importer);
        }
        node.barrier();
    });
}

bool has_flag(const Buffer& pinned)
{
    return std::atomic_ref(*static_cast<uint32_t*>(pinned.pointer())) == awaited;
}

TEST(Stall, AGetPassesThoughTheNextOneStallsTheProgressThread)
{
    with_owners({Memory::legacy}, [](Node& node) {
        const Remote remote(node);
        const LegacyBuffer on_gpu(kib);
        const PinnedBuffer flag(4);
        EXPECT_EQ(remote.get(on_gpu.address(), kib), UCS_OK);
        inside_a_free(make<LegacyBuffer>(), flag, [&] {
            remote.get_and_forget(flag.address(), 4, 0);
            remote.get_and_forget(on_gpu.address(), kib, 0);
            EXPECT_TRUE(eventually([&] { return has_flag(flag); }));
        });
        EXPECT_EQ(node.worker.flush(), UCS_OK);
    });
}

TEST(Stall, AGetDoesNotWaitForAnotherPeerThatIsStopped)
{
    with_owners({Memory::legacy, Memory::default_pool}, [](Node& node) {
        const Remote running(node.worker, node.ep(1), PackedKey::receive(node.rank, 1));
        const Remote stopped(node.worker, node.ep(2), PackedKey::receive(node.rank, 2));
        const PinnedBuffer flag(4);
        const PinnedBuffer other(kib);
        EXPECT_EQ(running.get(other.address(), kib), UCS_OK);
        EXPECT_EQ(stopped.get(other.address(), kib), UCS_OK);
        node.rank.stop(2);
        inside_a_free(make<LegacyBuffer>(), flag, [&] {
            stopped.get_and_forget(other.address(), kib, 0);
            EXPECT_EQ(running.get(flag.address(), 4), UCS_OK);
        });
        node.rank.resume(2);
        EXPECT_EQ(node.worker.flush(), UCS_OK);
    });
}

TEST(Stall, AGetThatIsStagedOnTheGpuAlreadyGoesThroughTheHostAfterAll)
{
    with_owners({Memory::default_pool}, [](Node& node) {
        const Remote remote(node);
        const PinnedBuffer fetched(mib);
        EXPECT_EQ(remote.get(fetched.address() + kib, mib - kib, kib), UCS_OK);
        node.rank.stop(owner);
        remote.get_and_forget(fetched.address(), mib, 0);
        std::this_thread::sleep_for(50ms);
        inside_a_free(make<LegacyBuffer>(), fetched, [&] {
            node.rank.resume(owner);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
        });
        EXPECT_TRUE(same_bytes(fetched.read(), flagged_bytes()));
    });
}

TEST(Stall, AFreeLetsABatchBeWithdrawnFirst)
{
    with_owners({Memory::legacy}, [](Node& node) {
        const Remote remote(node);
        const PinnedBuffer fetched(mib);
        const auto get_blocks_down_to = [&](size_t first) {
            for (size_t end = 100 * kib; end != first; end -= kib) {
                remote.get_and_forget(fetched.address() + end - kib, kib, end - kib);
            }
        };
        ASSERT_TRUE(eventually([&] {
            get_blocks_down_to(kib);
            return node.worker.flush() == UCS_OK && counter("kernel_bytes") != 0;
        }));
        std::unique_ptr<Buffer> freed = make<LegacyBuffer>();
        WaitingKernel kernel;
        kernel.start({.hold_every_sm = true, .word = fetched.address(), .value = awaited});
        get_blocks_down_to(0);
        freed.reset();
        EXPECT_TRUE(kernel.finish());
        EXPECT_EQ(node.worker.flush(), UCS_OK);
    });
}

} // namespace
} // namespace ipcx::test
