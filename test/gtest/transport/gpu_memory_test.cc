// How much GPU memory transfers take, and that they need none.
#include "gtest/transport/fixture.h"

namespace ipcx::test {
namespace {

// Owns all of the GPU's memory that was free.
class Filling {
public:
    Filling()
    {
        for (size_t size = 64 * gib; size >= 4 * kib;) {
            if (cuMemAlloc(&allocations_.emplace_back(), size) != CUDA_SUCCESS) {
                allocations_.pop_back();
                size /= 2;
            }
        }
    }
    Filling(const Filling&) = delete;
    Filling& operator=(const Filling&) = delete;
    ~Filling() { std::ranges::for_each(allocations_, cuMemFree); }

private:
    std::vector<CUdeviceptr> allocations_;
};

// Rank 0 moves a buffer's bytes into another through rank 1's, which is the job's first transfer.
void put_and_get_on_a_full_gpu(const Node& node, Memory local, Memory remote_kind, size_t size)
{
    if (node.rank.index() == owner) {
        Checked target(size, 1, remote_kind);
        offer(node, target.address(), size);
        node.barrier();
        target.expect_seed(2);
        EXPECT_TRUE(target.is_as_expected());
        return;
    }
    const Checked source(size, 2, local);
    Checked fetched(size, 3, local);
    const Remote remote(node);
    {
        const Filling filling;
        EXPECT_EQ(remote.put(source.address(), size), UCS_OK);
        EXPECT_EQ(remote.get(fetched.address(), size), UCS_OK);
    }
    node.barrier();
    fetched.expect_seed(2);
    EXPECT_TRUE(fetched.is_as_expected());
    EXPECT_TRUE(source.is_as_expected());
}

class FullGpuAlone : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(FullGpuAlone);

TEST_P(FullGpuAlone, TheFirstTransferArrives)
{
    run([](Node& node) { put_and_get_on_a_full_gpu(node, Memory::legacy, Memory::legacy, mib); });
}

TEST_P(FullGpuAlone, SoDoesOneOfHostMemory)
{
    for (const Memory local : {Memory::pinned, Memory::pageable}) {
        run([&](Node& node) { put_and_get_on_a_full_gpu(node, local, Memory::legacy, mib); });
    }
}

TEST_P(FullGpuAlone, SoDoesOneByProxy)
{
    using enum Memory;
    for (const auto& kinds :
         {std::pair{default_pool, default_pool}, {legacy, default_pool}, {legacy, pinned}}) {
        run_by_proxy([&](Node& node) {
            // More than the host buffer holds.
            put_and_get_on_a_full_gpu(node, kinds.first, kinds.second, 9 * mib + 3);
        });
    }
}

// What has been taken since it was made. On a GPU in whole units of 16 MiB, since the driver's page
// tables and streams take a little too.
class TakenMemory {
public:
    size_t operator()() const
    {
        const size_t unit = on_simcuda() ? 1 : 16 * mib;
        return (free_ - std::min(free_, free_device_memory())) / unit * unit;
    }

private:
    size_t free_ = free_device_memory();
};

TEST(StagingAlone, ATransferTakesAtMost128MiBAndOnlyWhileInUse)
{
    run_nodes({}, [](Node& node) {
        constexpr size_t size = 150 * mib;
        const std::unique_ptr<Buffer> buffer = allocate(Memory::private_vmm, size);
        const CUdeviceptr tail = buffer->address() + size - mib;
        if (node.rank.index() == owner) {
            offer(node, buffer->address(), size);
            node.barrier();
            EXPECT_TRUE(same_bytes(read_device(tail, mib), random_bytes(mib, 1)));
        } else {
            write_device(tail, random_bytes(mib, 1));
            const Remote remote(node);
            const TakenMemory taken;
            EXPECT_EQ(remote.put(buffer->address(), size), UCS_OK);
            EXPECT_EQ(taken(), 128 * mib);
            EXPECT_TRUE(eventually([&] { return taken() == 0; }));
            node.barrier();
        }
        EXPECT_TRUE(eventually([] { return counter("mapped_bytes") == 0; }));
    });
}

TEST(StagingAlone, AStoppedOwnerThatHoldsASlotKeepsNoneFromOthers)
{
    run_nodes({.ranks = 3}, [](Node& node) {
        constexpr size_t size = 65 * mib; // Its slot is 128 MiB.
        const std::unique_ptr<Buffer> large = allocate(Memory::private_vmm, size);
        Checked small(mib, node.rank.index(), Memory::default_pool);
        if (node.rank.index() != 0) {
            const bool will_stop = node.rank.index() == 1;
            offer(node, will_stop ? large->address() : small.address(), will_stop ? size : mib, 0);
            node.barrier();
            node.barrier();
            return;
        }
        const Remote stopped(node, 1);
        const Remote running(node, 2);
        node.barrier();
        const TakenMemory taken;
        node.rank.stop(1);
        ucs_status_ptr_t request = stopped.post_get(large->address(), size);
        EXPECT_TRUE(eventually(node.worker, [&] { return taken() == 128 * mib; }));
        EXPECT_EQ(running.get(small.address(), mib), UCS_OK);
        small.expect_seed(2);
        EXPECT_TRUE(small.is_as_expected());
        EXPECT_LE(taken(), 130 * mib);
        node.rank.resume(1);
        EXPECT_EQ(node.worker.wait(request), UCS_OK);
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
