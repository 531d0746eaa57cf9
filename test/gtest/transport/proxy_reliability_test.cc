// What works over UCX's emulation still works by proxy: beside waiting kernels and limits.
#include "gtest/transport/fixture.h"

#include <sys/resource.h>

#include <deque>
#include <filesystem>

namespace ipcx::test {
namespace {

constexpr uint32_t flag_value = 1;

// Rank 0 sets the word that the owner's kernel waits for.
void put_flag(const Remote& remote, const Buffer& source)
{
    write_device(source.address(), Bytes{flag_value, 0, 0, 0});
    EXPECT_EQ(remote.put(source.address(), sizeof(flag_value)), UCS_OK);
}

// While it lives, the default size of a thread's stack is more than any system grants.
class NoNewThreads {
public:
    NoNewThreads()
    {
        pthread_getattr_default_np(&usual_);
        pthread_attr_init(&huge_);
        pthread_attr_setstacksize(&huge_, size_t{1} << 60);
        pthread_setattr_default_np(&huge_);
    }
    NoNewThreads(const NoNewThreads&) = delete;
    NoNewThreads& operator=(const NoNewThreads&) = delete;
    ~NoNewThreads() { pthread_setattr_default_np(&usual_); }

private:
    pthread_attr_t usual_{};
    pthread_attr_t huge_{};
    // simcuda starts a stream's thread with its first copy.
    simulator::ScopedHook allow_{"cuMemcpyAsync", simcuda::Moment::before,
                                 [this](const char*) { pthread_setattr_default_np(&usual_); }};
    simulator::ScopedHook refuse_{"cuMemcpyAsync", simcuda::Moment::after,
                                  [this](const char*) { pthread_setattr_default_np(&huge_); }};
};

// As mpirun does by default. The threads that are made later inherit the core.
void bind_all_threads_to_one_core(int rank)
{
    cpu_set_t cores;
    ASSERT_EQ(sched_getaffinity(0, sizeof(cores), &cores), 0);
    const int wanted = rank % CPU_COUNT(&cores);
    for (int core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &cores) && seen++ != wanted) {
            CPU_CLR(core, &cores);
        }
    }
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        sched_setaffinity(std::stoi(thread.path().filename()), sizeof(cores), &cores);
    }
}

class ByProxy : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(ByProxy);

// An owner that mapped the old buffer would wait for its kernel to close that mapping.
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

TEST(Proxy, ThreadsAndDescriptorsDoNotGrowWithEndpoints)
{
    run_nodes({}, [](Node& node) {
        constexpr size_t count = 64;
        constexpr size_t size = 4 * kib;
        const bool owns = node.rank.index() == owner;
        Checked own(count * size, node.rank.index(), owns ? Memory::pageable : Memory::legacy);
        std::deque<Remote> remotes;
        if (owns) {
            offer(node, own.address(), own.size());
        } else {
            const PackedKey key = PackedKey::receive(node.rank, owner);
            while (remotes.size() < count) {
                remotes.emplace_back(node.worker, node.worker.connect(node.address_of(owner)), key);
            }
            EXPECT_EQ(remotes.front().put(own.address(), size), UCS_OK);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
        }
        node.barrier();
        const size_t descriptors = count_descriptors();
        node.barrier();
        for (size_t i = 0; i < remotes.size(); ++i) {
            remotes[i].put_and_forget(own.address(i * size), size, i * size);
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        node.barrier();
        EXPECT_LE(count_descriptors(), descriptors);
        // The channel's, the proxy's or the queues', and perhaps a brief one of the start-up.
        EXPECT_LE(threads_named("ipcx-").size(), 3);
        own.expect_seed(importer);
        EXPECT_TRUE(own.is_as_expected());
        node.barrier();
        node.withdraw_offers();
    });
}

// Once the control channel is open, every new thread is refused.
TEST(Proxy, NeedsNoThreadOfItsOwn)
{
    SKIP_UNLESS_SIMCUDA();
    for (const bool owner_polls : {true, false}) {
        run_nodes({}, [&](Node& node) {
            const bool owns = node.rank.index() == owner;
            Checked own(3 * mib, node.rank.index(), owns ? Memory::pinned : Memory::legacy);
            std::optional<Remote> remote;
            if (owns) {
                offer(node, own.address(), own.size());
            } else {
                remote.emplace(node);
            }
            node.barrier();
            {
                const NoNewThreads refusal;
                node.rank.barrier();
                EXPECT_TRUE(owns || remote->put(own.address(), own.size()) == UCS_OK);
                owner_polls ? node.barrier() : node.rank.barrier();
                EXPECT_EQ(
                    threads_named("ipcx-proxy").size() + threads_named("ipcx-progress").size(), 0);
            }
            own.expect_seed(importer);
            EXPECT_TRUE(own.is_as_expected());
        });
    }
}

TEST(Proxy, APutWaitsForADescriptorOnEitherSide)
{
    SKIP_UNLESS_SIMCUDA(); // NVIDIA's driver fails for good without descriptors.
    for (const int short_rank : {importer, owner}) {
        run_nodes({}, [&](Node& node) {
            const bool owns = node.rank.index() == owner;
            Checked own(kib, node.rank.index(), owns ? Memory::pinned : Memory::legacy);
            std::optional<Remote> remote;
            if (owns) {
                offer(node, own.address(), kib);
            } else {
                remote.emplace(node);
                EXPECT_EQ(node.worker.flush(), UCS_OK);
            }
            node.barrier();
            rlimit usual{};
            ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
            const rlimit none{node.rank.index() == short_rank ? 3 : usual.rlim_cur, usual.rlim_max};
            ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
            node.rank.send(node.rank.other(), 'x');
            node.rank.receive<char>(node.rank.other());
            ucs_status_ptr_t request = owns ? nullptr : remote->post_put(own.address(), kib);
            eventually([&] { return node.worker.progress(), false; }, 100ms);
            ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
            EXPECT_EQ(node.worker.wait(request), UCS_OK);
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            node.barrier();
            own.expect_seed(importer);
            EXPECT_TRUE(own.is_as_expected());
        });
    }
}

TEST_P(ByProxy, RanksThatAreBoundToOneCoreEachExchangeEverySize)
{
    run_by_proxy([](Node& node) {
        bind_all_threads_to_one_core(node.rank.index());
        for (const size_t size : {size_t{8}, 4 * kib, 3 * mib}) {
            for (const Memory remote : {Memory::pageable, Memory::default_pool}) {
                get_and_put(node, Memory::legacy, remote, size);
            }
        }
    });
}

// A rank that is bound to one core and spins on its progress call leaves that thread no time.
TEST(Channel, IsServedByProgressCallsWhileItsThreadCannotRun)
{
    run_nodes({}, [](Node& node) {
        EXPECT_TRUE(get_and_put(node, Memory::legacy, Memory::legacy, kib));
        const StarvedThread starved("ipcx-channel");
        node.barrier();
        // The owner's channel takes the proxy's mailbox, and the importer's hands out its slot.
        get_and_put(node, Memory::legacy, Memory::default_pool, 8 * mib);
        EXPECT_EQ(sum_of_both(node, counter("proxy_bytes")), 16 * mib);
        node.barrier();
    });
}

TEST(Proxy, APackedKeyForHostMemoryIsShort)
{
    run_nodes({.options = with({{"UCX_TLS", std::nullopt}})}, [](Node& node) {
        const PageableBuffer host(kib);
        EXPECT_LE(Exposed(node.context, host.address(), kib).key().bytes.size(), 92);
    });
}

TEST(Proxy, AKeyOutlivesAChunkThatGoesBeforeTheKeyIsMapped)
{
    run_nodes({}, [](Node& node) {
        if (node.rank.index() == owner) {
            VmmBuffer range(std::vector(100, 2 * mib));
            write_device(range.address(), random_bytes(mib, 1));
            const PackedKey key = node.expose(range.address(), range.size());
            range.unmap_chunk(99);
            key.send(node.rank, importer);
            node.barrier();
            return;
        }
        const Remote remote(node);
        Checked fetched(mib, 2);
        get_until_direct(remote, fetched.address(), mib);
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

} // namespace
} // namespace ipcx::test
