// A free or a load stalls the driver behind a kernel, which waits for a transfer.
#include "gtest/support/stalling_calls.h"
#include "gtest/transport/fixture.h"

#include <cstring>

namespace ipcx::test {
namespace {

constexpr uint32_t awaited = 1;

Bytes flagged_bytes(size_t size = mib)
{
    Bytes bytes = random_bytes(size, 1);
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

using Action = std::function<void()>;
using Stall = void (*)(const Buffer& flag, const Action& action);

// Does `action` while another thread is in `call`, which waits for the kernel that waits for
// `flag`.
void inside(const Action& call, const Buffer& flag, const Action& action)
{
    WaitingKernel kernel;
    kernel.start({.word = flag.address(), .value = awaited});
    const auto calling = in_background(call);
    EXPECT_EQ(calling.wait_for(100ms), std::future_status::timeout);
    action();
    EXPECT_TRUE(kernel.finish());
}

template <typename Kind>
void inside_a_free_of(const Buffer& flag, const Action& action)
{
    auto freed = std::make_unique<Kind>(mib);
    inside([&] { freed.reset(); }, flag, action);
}

void inside_a_module_load(const Buffer& flag, const Action& action)
{
    ASSERT_TRUE(eventually(patches_are_in_place));
    inside([] { const TestModule module; }, flag, action);
}

void behind_a_lazy_load(const Buffer& flag, const Action& action)
{
    WaitingKernel kernel;
    kernel.start({.word = flag.address(), .value = awaited});
    kernel.follow_with_a_new_kernel();
    action();
    EXPECT_TRUE(kernel.finish());
}

class Stalled : public BesideBuiltin {
protected:
    static void expect_host_memory_to_reach_a_peers_gpu(Stall stall);
    static void expect_a_message_to_reach(Memory kind, size_t size);
};
INSTANTIATE_OVER_BOTH(Stalled);

TEST_P(Stalled, AFlagReachesTheOwnersHostMemory)
{
    for (const Stall stall :
         {inside_a_free_of<LegacyBuffer>, inside_a_free_of<PinnedBuffer>,
          inside_a_free_of<RegisteredBuffer>, inside_a_module_load, behind_a_lazy_load}) {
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
            stall(flag, [&] {
                node.barrier();
                node.barrier();
            });
        });
    }
}

void Stalled::expect_host_memory_to_reach_a_peers_gpu(Stall stall)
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
            stall(fetched, [&] {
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

TEST_P(Stalled, HostMemoryReachesAPeersGpuInsideAFree)
{
    expect_host_memory_to_reach_a_peers_gpu(inside_a_free_of<LegacyBuffer>);
}

TEST_P(Stalled, HostMemoryReachesAPeersGpuInsideAModuleLoad)
{
    expect_host_memory_to_reach_a_peers_gpu(inside_a_module_load);
}

TEST_P(Stalled, HostMemoryReachesAPeersGpuBehindALazyLoad)
{
    expect_host_memory_to_reach_a_peers_gpu(behind_a_lazy_load);
}

TEST_P(Stalled, AGetIntoHostMemoryEndsInsideEachOtherCallThatStalls)
{
    run_by_proxy([](Node& node) {
        if (node.rank.index() == owner) {
            const LegacyBuffer source(mib);
            source.write(flagged_bytes());
            offer(node, source.address(), mib);
            node.barrier();
            return;
        }
        const Remote remote(node);
        std::vector<StallingCall> calls = stalling_calls();
        calls.push_back({"cuModuleLoadFatBinary",
                         [] { return load_briefly(cuModuleLoadFatBinary, &device_api_fatbin); }});
        ASSERT_TRUE(eventually(patches_are_in_place));
        for (const StallingCall& call : calls) {
            SCOPED_TRACE(call.name);
            const PinnedBuffer flag(4);
            flag.write(Bytes(4));
            inside([&] { EXPECT_CU_OK(call.make()); }, flag,
                   [&] { EXPECT_EQ(remote.get(flag.address(), 4), UCS_OK); });
        }
        node.barrier();
    });
}

void Stalled::expect_a_message_to_reach(Memory kind, size_t size)
{
    // By default the built-in gets only with NVLink. Otherwise the sender makes the copy.
    Scenario scenario;
    if (!over_ipcx()) {
        scenario.options.environment["UCX_CUDA_IPC_ENABLE_GET_ZCOPY"] = "off";
    }
    for (const Stall stall :
         {inside_a_free_of<LegacyBuffer>, inside_a_module_load, behind_a_lazy_load}) {
        run_nodes(as_users_have_it(scenario), [&](Node& node) {
            const bool sends = node.rank.index() == owner;
            const std::unique_ptr<Buffer> buffer = allocate(sends ? Memory::legacy : kind, size);
            // UCX's first look at a buffer calls cuCtxSetFlags, which a stall holds up.
            buffer->write(Bytes(size));
            EXPECT_EQ(sends ? node.send(buffer->address(), size)
                            : node.receive(buffer->address(), size),
                      UCS_OK);
            if (sends) {
                buffer->write(flagged_bytes(size));
                EXPECT_EQ(node.send(buffer->address(), size), UCS_OK);
            } else {
                stall(*buffer, [&] { EXPECT_EQ(node.receive(buffer->address(), size), UCS_OK); });
                EXPECT_TRUE(same_bytes(buffer->read(), flagged_bytes(size)));
            }
            node.barrier();
        });
    }
}

TEST_P(Stalled, AMessageReachesTheReceiversGpu)
{
    if (!on_simcuda()) {
        run_nodes({}, [](Node& node) {
            if (send_from_new_buffers(node, 6) == 0) {
                skip_test("with NVLink the built-in always gets");
            }
        });
    }
    if (!IsSkipped()) {
        expect_a_message_to_reach(Memory::legacy, mib);
    }
}

TEST_P(Stalled, AMessageReachesTheReceiversHostMemory)
{
    // The built-in brings longer ones through the receiver's GPU.
    expect_a_message_to_reach(Memory::pinned, 32 * kib);
}

TEST_P(Stalled, WithGetAMessageNeedsNothingOfTheSendersGpu)
{
    const Scenario scenario{.options = with({{"UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"}})};
    run_nodes(as_users_have_it(scenario), [](Node& node) {
        ASSERT_TRUE(pass_message(node, mib, 1) || !over_ipcx());
        const bool sends = node.rank.index() == owner;
        const LegacyBuffer buffer(mib);
        buffer.write(sends ? flagged_bytes() : Bytes(mib));
        WaitingKernel kernel;
        if (sends) {
            kernel.start();
            kernel.follow_with_a_new_kernel();
            EXPECT_EQ(node.send(buffer.address(), mib), UCS_OK);
            EXPECT_TRUE(kernel.finish());
        } else {
            kernel.start({.time_limit = 500ms});
            kernel.follow_with_a_new_kernel();
            EXPECT_EQ(node.receive(buffer.address(), mib), UCS_OK);
            EXPECT_TRUE(same_bytes(buffer.read(), flagged_bytes()));
        }
        node.barrier();
    });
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
        inside_a_free_of<LegacyBuffer>(flag, [&] {
            remote.get_and_forget(flag.address(), 4, 0);
            remote.get_and_forget(on_gpu.address(), kib, 0);
            EXPECT_TRUE(eventually([&] { return has_flag(flag); }));
        });
        EXPECT_EQ(node.worker.flush(), UCS_OK);
    });
}

TEST(Stall, AGetPassesAPutThatWouldShareItsBatch)
{
    SKIP_UNLESS_SIMCUDA(); // Whose built-in has no get.
    with_owners({Memory::legacy}, [](Node& node) {
        const PackedKey key = PackedKey::receive(node.rank, owner);
        const Remote remote(node.worker, node.ep(), key);
        const Remote used_once(node.worker, node.ep(), key); // As a message's key is.
        const LegacyBuffer source(kib);
        const LegacyBuffer fetched(kib);
        fetched.write(Bytes(kib));
        EXPECT_EQ(remote.put(source.address(), kib, kib), UCS_OK);
        EXPECT_EQ(remote.get(source.address(), kib, kib), UCS_OK);
        behind_a_lazy_load(fetched, [&] {
            // The first few leave one by one.
            for (size_t at = kib; at != 40 * kib; at += kib) {
                remote.put_and_forget(source.address(), kib, at);
            }
            used_once.get_and_forget(fetched.address(), kib, 0);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
        });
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
        inside_a_free_of<LegacyBuffer>(flag, [&] {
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
        inside_a_free_of<LegacyBuffer>(fetched, [&] {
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
        auto freed = std::make_unique<LegacyBuffer>(mib);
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
