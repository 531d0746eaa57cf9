// What works over UCX's emulation still works by proxy: beside waiting kernels and limits.
#include "gtest/transport/fixture.h"

#include <sys/resource.h>

#include <deque>

namespace ipcx::test {
namespace {

constexpr uint32_t flag_value = 1;

// Rank 0 sets the word that the owner's kernel waits for.
void put_flag(const Remote& remote, const Buffer& source)
{
    write_device(source.address(), Bytes{flag_value, 0, 0, 0});
    EXPECT_EQ(remote.put(source.address(), sizeof(flag_value)), UCS_OK);
}

class ByProxy : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(ByProxy);

// To close the mapping of the old buffer, the owner would wait for its kernel.
TEST_P(ByProxy, AFlagFromAReusedAddressReachesAWaitingKernel)
{
    run_by_proxy([](Node& node) {
        if (node.rank.index() == importer) {
            const Remote remote(node);
            EXPECT_EQ(remote.get(LegacyBuffer(mib).address(), 4), UCS_OK);
            const LegacyBuffer source(mib);
            node.barrier();
            node.barrier();
            put_flag(remote, source);
            node.barrier();
            return;
        }
        WaitingKernel kernel;
        const PinnedBuffer flag(4);
        flag.write(Bytes(4));
        offer(node, flag.address(), 4);
        node.barrier();
        kernel.start({.word = flag.address(), .value = flag_value});
        node.barrier();
        node.barrier();
        EXPECT_TRUE(kernel.finish());
    });
}

TEST_P(ByProxy, ManyEndpointsNeedFewDescriptors)
{
    run_by_proxy([](Node& node) {
        constexpr size_t count = 100;
        constexpr size_t size = 100;
        Checked target(count * size, 1, Memory::default_pool);
        const Checked source(count * size, 2, Memory::pinned);
        std::deque<Remote> remotes;
        if (node.rank.index() == owner) {
            offer(node, target.address(), target.size());
            target.expect_seed(2);
        } else {
            const PackedKey key = PackedKey::receive(node.rank, owner);
            for (size_t i = 0; i < count; ++i) {
                remotes.emplace_back(node.worker, node.worker.connect(node.address_of(owner)), key);
            }
            EXPECT_EQ(remotes.front().put(source.address(), size), UCS_OK);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
        }
        node.barrier();
        rlimit usual{};
        ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
        const rlimit few{count_descriptors() + (node.rank.index() == owner ? 30 : 50),
                         usual.rlim_max};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
        node.barrier();
        for (size_t i = 0; i < remotes.size(); ++i) {
            remotes[i].put_and_forget(source.address(i * size), size, i * size);
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        node.barrier();
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
        EXPECT_TRUE(target.is_as_expected());
    });
}

TEST(Proxy, TheOwnerKeepsNoMoreThanTheFirstOfARequestersFreedBuffers)
{
    run_nodes({.checks_for_leaks = false}, [](Node& node) {
        const Checked target(mib, 1, Memory::pinned);
        if (node.rank.index() == owner) {
            offer(node, target.address(), mib);
            node.barrier();
            EXPECT_EQ(counter("mapped_bytes") / (64 * mib), 1);
        } else {
            const Remote remote(node);
            std::deque<LegacyBuffer> buffers;
            for (int i = 0; i < 3; ++i) {
                buffers.emplace_back(64 * mib);
            }
            for (; !buffers.empty(); buffers.pop_front()) {
                EXPECT_EQ(remote.get(buffers.front().address(), mib), UCS_OK);
            }
            node.barrier();
        }
        node.barrier();
    });
}

TEST(Proxy, AKeyOutlivesAChunkThatGoesBeforeTheKeyIsMapped)
{
    run_nodes({}, [](Node& node) {
        if (node.rank.index() == owner) {
            VmmBuffer range(std::vector(100, 2 * mib));
            write_device(range.address(), random_bytes(mib, 1));
            const PackedKey key = Exposed(node.context, range.address(), range.size()).key();
            range.unmap_chunk(99);
            key.send(node.rank, importer);
            node.barrier();
            return;
        }
        const Remote remote(node);
        EXPECT_TRUE(eventually(
            [] { return count_threads("ipcx-map") == 0 && counter("cache_misses") != 0; }));
        Checked fetched(mib, 2);
        EXPECT_EQ(remote.get(fetched.address(), mib), UCS_OK);
        fetched.expect_seed(1);
        EXPECT_TRUE(fetched.is_as_expected());
        node.barrier();
    });
}

TEST(Proxy, AFlagDoesNotLandBehindDataThatHasFailedOnAnotherLane)
{
    run_nodes({.messages = {"has freed the memory"}, .allows_other_messages = true},
              [](Node& node) {
                  const Checked flag(8, 1);
                  if (node.rank.index() == owner) {
                      offer(node, allocate(Memory::managed, mib)->address(), mib);
                      offer(node, flag.address(), 8);
                  } else {
                      const Remote of_data(node);
                      const Remote of_flag(node);
                      const Checked source(mib, 2);
                      node.rank.stop(owner);
                      of_data.put_and_forget(source.address(), mib);
                      of_flag.put_and_forget(source.address(), 8);
                      node.rank.resume(owner);
                      EXPECT_NE(node.worker.flush(node.ep()), UCS_OK);
                  }
                  node.barrier();
                  EXPECT_TRUE(flag.is_as_expected());
              });
}

TEST(Proxy, LocalBuffersOnTwoGpusShareAnEndpoint)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.options = with({{"SIMCUDA_DEVICES", "2"}}), .checks_for_leaks = false},
              [](Node& node) {
                  Checked target(2 * mib, 1, Memory::pinned);
                  if (node.rank.index() == owner) {
                      offer(node, target.address(), target.size());
                      target.expect(random_bytes(mib, 2));
                      target.expect(random_bytes(mib, 3), mib);
                  } else {
                      const Checked first(mib, 2, Memory::private_vmm);
                      const PrimaryContext other_gpu(1);
                      const Checked second(mib, 3, Memory::private_vmm);
                      const Remote remote(node);
                      node.rank.stop(owner); // So that they wait together.
                      for (int round = 0; round < 3; ++round) {
                          remote.put_and_forget(first.address(), mib);
                          remote.put_and_forget(second.address(), mib, mib);
                      }
                      node.worker.progress();
                      node.rank.resume(owner);
                      EXPECT_EQ(node.worker.flush(), UCS_OK);
                  }
                  node.barrier();
                  EXPECT_TRUE(target.is_as_expected());
              });
}

// Its GPU may still be writing.
TEST(Proxy, AGetDoesNotEndAtOnceWithItsOwner)
{
    RunOptions options;
    options.ranks[owner].ending = Ending::killed;
    run_nodes({.options = options}, [](Node& node) {
        const Checked own(mib, 1, node.rank.index() == owner ? Memory::pinned : Memory::legacy);
        if (node.rank.index() == owner) {
            offer(node, own.address(), mib);
            Rank::wait_to_be_killed();
        }
        const Remote remote(node);
        EXPECT_EQ(remote.get(own.address(), mib), UCS_OK);
        node.rank.stop(owner);
        ucs_status_ptr_t request = remote.post_get(own.address(), mib);
        const auto has_ended = [&] {
            node.worker.progress();
            return ucp_request_check_status(request) != UCS_INPROGRESS;
        };
        EXPECT_FALSE(eventually(has_ended, 50ms));
        node.rank.kill(owner);
        EXPECT_FALSE(eventually(has_ended, 300ms));
        EXPECT_EQ(node.worker.wait(request), UCS_ERR_CONNECTION_RESET);
    });
}

} // namespace
} // namespace ipcx::test
