// A peer's mappings close with the last endpoint to it, and keys come and go while transfers run.
#include "gtest/transport/fixture.h"

#include <algorithm>
#include <deque>

namespace ipcx::test {
namespace {

class Keys : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(Keys);

// The first put ends unseen. The second key may then take the first one's place on the heap.
TEST_P(Keys, APutGoesToItsOwnKeysMemoryAfterAnotherKeyWasDestroyed)
{
    constexpr size_t size = 64 * kib;
    run([](Node& node) {
        if (node.rank.index() == owner) {
            std::deque<Checked> targets;
            for (uint64_t seed = 1; seed <= 3; ++seed) {
                offer(node, targets.emplace_back(4 * mib, seed).address(), size);
            }
            node.barrier();
            targets[0].expect(random_bytes(size, 0));
            targets[2].expect(random_bytes(size, 0));
            for (const Checked& target : targets) {
                EXPECT_TRUE(target.is_as_expected());
            }
            return;
        }
        const Checked source(size, 0);
        std::array<PackedKey, 3> keys;
        std::ranges::generate(keys, [&] { return PackedKey::receive(node.rank, owner); });
        // Mapped in another order than they were allocated, so that no two have the same offset.
        for (const size_t index : {2, 0, 1}) {
            EXPECT_EQ(
                Remote(node.worker, node.ep(), keys[index]).get(LegacyBuffer(kib).address(), kib),
                UCS_OK);
        }
        for (const size_t index : {0, 2}) {
            const Remote remote(node.worker, node.ep(), keys[index]);
            remote.put_and_forget(source.address(), size);
            std::this_thread::sleep_for(50ms);
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        node.barrier();
    });
}

// One kernel after another, from its own thread.
class Computing {
public:
    Computing()
        : thread_([this, context = current_context()](const std::stop_token& stop) {
              EXPECT_CU_OK(cuCtxSetCurrent(context));
              while (!stop.stop_requested()) {
                  kernel_.start({.time_limit = 20ms});
                  EXPECT_CU_OK(cuStreamSynchronize(kernel_.stream()));
              }
          })
    {
    }

private:
    WaitingKernel kernel_;
    std::jthread thread_;
};

class RestartAlone : public BesideBuiltin {
protected:
    static void expect_the_memory_of_a_killed_peer_back(bool keeps_key);
};
INSTANTIATE_OVER_BOTH(RestartAlone);

void RestartAlone::expect_the_memory_of_a_killed_peer_back(bool keeps_key)
{
    constexpr int restarted = 2;
    Scenario scenario{.ranks = 3, .allows_other_messages = true};
    scenario.options.ranks[owner].ending = Ending::killed;
    run_scenario(as_users_have_it(scenario), [&](Rank& rank) {
        const NodeOptions options{.error_handling = true};
        const UcpContext context(options);
        Worker worker(context, options);
        const auto barrier = [&] { rank.barrier([&] { worker.progress(); }); };
        barrier();
        const size_t most = free_device_memory() / 10 * 6;
        barrier();
        if (rank.index() == owner) {
            const LegacyBuffer buffer(most);
            rank.send_bytes(importer, worker.address());
            Exposed(context, buffer.address(), mib).key().send(rank, importer);
            barrier();
            Rank::wait_to_be_killed();
        }
        if (rank.index() == restarted) {
            barrier();
            barrier();
            CUdeviceptr address = 0;
            // The driver takes a moment to clear up after a killed process.
            ASSERT_TRUE(eventually([&] { return cuMemAlloc(&address, most) == CUDA_SUCCESS; }, 5s));
            EXPECT_CU_OK(cuMemFree(address));
            barrier();
            return;
        }
        const LegacyBuffer local(mib);
        ucp_ep_h ep = worker.connect(rank.receive_bytes(owner));
        std::optional<Remote> remote(std::in_place, worker, ep, PackedKey::receive(rank, owner));
        EXPECT_EQ(remote->put(local.address(), mib), UCS_OK);
        const Computing computing;
        barrier();
        rank.kill(owner);
        if (!keeps_key) {
            remote.reset();
        }
        worker.close(ep, true);
        barrier();
        barrier();
    });
}

TEST_P(RestartAlone, AKilledPeerGetsItsMemoryBackFromASurvivorThatComputes)
{
    expect_the_memory_of_a_killed_peer_back(false);
}

TEST_P(RestartAlone, AKeyThatTheSurvivorKeepsHoldsNoMemory)
{
    expect_the_memory_of_a_killed_peer_back(true);
}

// There is no Node, whose own endpoint would be the last. The owner offers one buffer of each kind.
void with_keys_of_each_kind(
    const std::function<void(Worker&, const Bytes& address, const std::vector<PackedKey>&)>& body)
{
    run_scenario({}, [&](Rank& rank) {
        const UcpContext context;
        Worker worker(context);
        std::deque<Checked> buffers;
        std::deque<Exposed> exposed;
        if (rank.index() == owner) {
            rank.send_bytes(importer, worker.address());
            for (const Memory kind : shareable_kinds) {
                const Checked& buffer = buffers.emplace_back(mib, 1, kind);
                exposed.emplace_back(context, buffer.address(), mib).key().send(rank, importer);
            }
        } else {
            const Bytes address = rank.receive_bytes(owner);
            std::vector<PackedKey> keys(shareable_kinds.size());
            std::ranges::generate(keys, [&] { return PackedKey::receive(rank, owner); });
            body(worker, address, keys);
        }
        rank.barrier([&] { worker.progress(); });
    });
}

void expect_get_through(const Worker& worker, ucp_ep_h ep, const Remote& remote)
{
    Checked local(mib, 2);
    local.expect_seed(1);
    EXPECT_TRUE(eventually([&] {
        const uint64_t by_proxy = counter("proxy_bytes");
        const uint64_t before = bytes_moved();
        EXPECT_EQ(worker.wait(ucp_get_nbx(ep, as_pointer(local.address()), mib, remote.address(),
                                          remote.key(), &plain)),
                  UCS_OK);
        return counter("proxy_bytes") == by_proxy && bytes_moved() - before == mib;
    }));
    EXPECT_TRUE(local.is_as_expected());
}

TEST(LastEndpoint, ClosesThePeersMappingsAndTheirKeysServeTheNextEndpoint)
{
    with_keys_of_each_kind([](Worker& worker, const Bytes& address, const auto& keys) {
        std::deque<Remote> remotes;
        for (int round = 0; round < 3; ++round) {
            ucp_ep_h first = worker.connect(address);
            ucp_ep_h last = worker.connect(address);
            while (remotes.size() < keys.size()) {
                remotes.emplace_back(worker, first, keys[remotes.size()]);
            }
            for (const Remote& remote : remotes) {
                expect_get_through(worker, first, remote);
            }
            EXPECT_EQ(worker.close(first), UCS_OK);
            EXPECT_TRUE(eventually([&] { return counter("mapped_regions") == keys.size(); }));
            EXPECT_EQ(worker.close(last), UCS_OK);
            EXPECT_EQ(counter("mapped_regions"), 0);
        }
    });
}

TEST(LastEndpoint, LeavesAMappingIntoWhichTheProgramHasAPointer)
{
    with_keys_of_each_kind([](Worker& worker, const Bytes& address, const auto& keys) {
        for (const PackedKey& key : keys) {
            ucp_ep_h ep = worker.connect(address);
            const Remote remote(worker, ep, key);
            void* pointer = nullptr;
            ASSERT_EQ(ucp_rkey_ptr(remote.key(), remote.address(), &pointer), UCS_OK);
            EXPECT_EQ(worker.close(ep), UCS_OK);
            EXPECT_EQ(counter("mapped_regions"), 1);
            EXPECT_TRUE(same_bytes(read_device(reinterpret_cast<CUdeviceptr>(pointer), mib),
                                   random_bytes(mib, 1)));
        }
    });
}

} // namespace
} // namespace ipcx::test
