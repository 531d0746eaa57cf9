// A key from ucp_mem_map of a VMM range stands for those addresses until ucp_mem_unmap, whichever
// chunks lie there.
#include "gtest/transport/fixture.h"

#include <pthread.h>

namespace ipcx::test {
namespace {

constexpr size_t chunk_count = 4;
constexpr size_t range_size = chunk_count * chunk_size;

const std::vector<std::string> no_chunk{"the key's owner has freed the memory"};

// A reservation for four chunks.
class Range : public VmmBuffer {
public:
    explicit Range(CUmemAllocationHandleType handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        : VmmBuffer(std::vector(chunk_count, chunk_size), handle_type)
    {
    }

    void unmap_all()
    {
        for (size_t index = 0; index < chunk_count; ++index) {
            unmap_chunk(index);
        }
    }

    void map_all(uint64_t seed)
    {
        for (size_t index = 0; index < chunk_count; ++index) {
            map_chunk(index);
        }
        write(random_bytes(range_size, seed));
    }

    void replace_all(uint64_t seed)
    {
        unmap_all();
        map_all(seed);
    }
};

// Reads the whole range, expects `seed`'s bytes, and overwrites them with those of the next seed.
void expect_and_overwrite(const Remote& remote, const Buffer& local, uint64_t seed)
{
    EXPECT_EQ(remote.get(local.address(), range_size), UCS_OK);
    EXPECT_TRUE(same_bytes(local.read(), random_bytes(range_size, seed)));
    local.write(random_bytes(range_size, seed + 1));
    EXPECT_EQ(remote.put(local.address(), range_size), UCS_OK);
}

void expect_overwritten(const Node& node, const Range& range, uint64_t seed)
{
    node.barrier();
    node.barrier();
    EXPECT_TRUE(same_bytes(range.read(), random_bytes(range_size, seed + 1)));
}

class Remap : public BesideBuiltin {
protected:
    // The importer's side of `expect_overwritten`. Over ipcx the key is mapped when this returns.
    static void use(const Node& node, const Remote& remote, const Buffer& local, uint64_t seed)
    {
        node.barrier();
        expect_and_overwrite(remote, local, seed);
        if (over_ipcx()) {
            local.write(Bytes(range_size));
            get_until_direct(remote, local.address(), range_size);
            EXPECT_TRUE(same_bytes(local.read(), random_bytes(range_size, seed + 1)));
        }
        node.barrier();
    }
};

INSTANTIATE_OVER_BOTH(Remap);

TEST_P(Remap, AKeyReachesTheNewChunksAndIsDirectAgain)
{
    for (const bool handles_errors : {false, true}) {
        run({}, {.error_handling = handles_errors}, [](Node& node) {
            if (node.rank.index() == owner) {
                Range range;
                offer(node, range.address(), range_size);
                for (const uint64_t seed : {10, 20, 30}) {
                    range.replace_all(seed);
                    expect_overwritten(node, range, seed);
                }
                return;
            }
            const LegacyBuffer local(range_size);
            const Remote remote(node);
            for (const uint64_t seed : {10, 20, 30}) {
                use(node, remote, local, seed);
            }
        });
    }
}

// UCP cannot register a reservation without its first chunk. The key is packed with or without it.
TEST_P(Remap, AKeyOfAReservationReachesTheChunksThatComeLater)
{
    for (const bool keeps_first_chunk : {true, false}) {
        // The built-in fails ucp_rkey_pack without that chunk, also beside ipcx.
        if (!keeps_first_chunk && !over_ipcx()) {
            continue;
        }
        const char* transports = keeps_first_chunk ? "all" : "sm,cuda_copy,cuda_ipcx";
        run({.options = with({{"UCX_TLS", transports}})}, {}, [keeps_first_chunk](Node& node) {
            if (node.rank.index() == owner) {
                Range range;
                range.unmap_all();
                range.map_chunk(0);
                const Exposed exposed(node.context, range.address(), range_size);
                if (!keeps_first_chunk) {
                    range.unmap_chunk(0);
                }
                exposed.key().send(node.rank, importer);
                node.barrier();
                for (size_t index = keeps_first_chunk ? 1 : 0; index < chunk_count; ++index) {
                    range.map_chunk(index);
                }
                range.write(random_bytes(range_size, 10));
                expect_overwritten(node, range, 10);
                return;
            }
            const LegacyBuffer local(range_size);
            const Remote remote(node);
            node.barrier();
            use(node, remote, local, 10);
        });
    }
}

// Such a key is a short one, and does not list the chunks.
TEST(StandingKey, OfARangeThatUcxTakesForHostMemoryIsMappedToo)
{
    run_nodes({}, [](Node& node) {
        if (node.rank.index() == owner) {
            Range range;
            const Exposed exposed(node.context, range.address(), range_size, UCS_MEMORY_TYPE_HOST);
            exposed.key().send(node.rank, importer);
            range.replace_all(10);
            expect_overwritten(node, range, 10);
            return;
        }
        const LegacyBuffer local(range_size);
        const Remote remote(node);
        node.barrier();
        get_until_direct(remote, local.address(), range_size);
        expect_and_overwrite(remote, local, 10);
        node.barrier();
    });
}

TEST_P(Remap, TheLocalBufferMayGetNewChunksToo)
{
    run([](Node& node) {
        Range range;
        range.write(random_bytes(range_size, 10));
        if (node.rank.index() == owner) {
            offer(node, range.address(), range_size);
            for (const uint64_t seed : {10, 11, 12}) {
                expect_overwritten(node, range, seed);
            }
            return;
        }
        const Exposed registered(node.context, range.address(), range_size);
        const Remote remote(node);
        for (const uint64_t seed : {10, 11, 12}) {
            range.replace_all(0);
            use(node, remote, range, seed);
        }
    });
}

// While it lives, this process reads no notice. It holds the thread ipcx-channel in its next look
// for unreported frees, so a peer must be using some of this process's memory.
class HeldChannel {
public:
    HeldChannel()
        : hook_("cuPointerGetAttributes", simcuda::Moment::before, [state = state_](const char*) {
              std::array<char, 16> name{};
              pthread_getname_np(pthread_self(), name.data(), name.size());
              if (name.data() == std::string_view("ipcx-channel")) {
                  state->is_held = true;
                  state->is_released.wait(false);
              }
          })
    {
        EXPECT_TRUE(eventually([&] { return state_->is_held.load(); }));
    }
    HeldChannel(const HeldChannel&) = delete;
    HeldChannel& operator=(const HeldChannel&) = delete;
    ~HeldChannel()
    {
        state_->is_released = true;
        state_->is_released.notify_all();
    }

private:
    struct State {
        std::atomic<bool> is_held{false};
        std::atomic<bool> is_released{false};
    };

    std::shared_ptr<State> state_ = std::make_shared<State>();
    simulator::ScopedHook hook_;
};

// The owner does not wait for a stopped importer, which may then put before it has read the notice.
// On simcuda it is made to.
TEST(StandingKey, OfAnImporterThatWasStoppedReachesTheNewChunks)
{
    run_nodes({}, [](Node& node) {
        constexpr int rounds = 3;
        if (node.rank.index() == owner) {
            Range range;
            const Remote importers_memory(node);
            offer(node, range.address(), range_size);
            for (int round = 0; round < rounds; ++round) {
                node.barrier();
                node.rank.stop(importer);
                range.replace_all(round);
                node.rank.send(importer, round);
                node.rank.resume(importer);
                node.barrier();
                EXPECT_TRUE(same_bytes(read_device(range.address() + range_size - kib, kib),
                                       random_bytes(kib, 99)));
            }
            return;
        }
        const LegacyBuffer fetched(kib);
        const Checked source(kib, 99);
        offer(node, fetched.address(), kib);
        const Remote remote(node);
        for (int round = 0; round < rounds; ++round) {
            get_until_direct(remote, fetched.address(), kib);
            std::optional<HeldChannel> held;
            if (on_simcuda()) {
                held.emplace();
            }
            node.barrier();
            node.rank.receive<int>(owner);
            EXPECT_EQ(remote.put(source.address(), kib, range_size - kib), UCS_OK);
            node.barrier();
        }
    });
}

TEST(StandingKey, FailsWhereNoChunkLiesAndServesAnotherEndpointLater)
{
    run_nodes({.messages = no_chunk}, [](Node& node) {
        if (node.rank.index() == owner) {
            Range range;
            offer(node, range.address(), range_size);
            node.barrier();
            range.unmap_all();
            node.barrier();
            node.barrier();
            range.map_all(10);
            expect_overwritten(node, range, 10);
            return;
        }
        const LegacyBuffer local(range_size);
        const PackedKey key = PackedKey::receive(node.rank, owner);
        const Remote doomed(node.worker, node.worker.connect(node.address_of(owner)), key);
        const Remote remote(node.worker, node.ep(), key);
        get_until_direct(doomed, local.address(), kib);
        node.barrier();
        node.barrier();
        EXPECT_EQ(counter("mapped_bytes"), 0) << "the owner's chunks are not free";
        EXPECT_EQ(doomed.get(local.address(), kib), UCS_ERR_INVALID_ADDR);
        node.barrier();
        node.barrier();
        expect_and_overwrite(remote, local, 10);
        node.barrier();
    });
}

// As an elastic cache does it. Each set has a bit for each chunk that is mapped.
TEST(StandingKey, IsDirectForEachRunOfARangeWhoseChunksComeAndGo)
{
    static constexpr std::array sets{0b0101U, 0b1101U, 0b1010U, 0b1111U, 0b0001U};
    const auto has = [](unsigned set, size_t index) { return (set >> index & 1U) != 0; };
    run_nodes({}, [&](Node& node) {
        if (node.rank.index() == owner) {
            Range range;
            offer(node, range.address(), range_size);
            for (const unsigned set : sets) {
                for (size_t index = 0; index < chunk_count; ++index) {
                    if (has(set, index) != (range.chunks()[index].handle != 0)) {
                        has(set, index) ? range.map_chunk(index) : range.unmap_chunk(index);
                    }
                    if (has(set, index)) {
                        write_device(range.chunks()[index].address, random_bytes(kib, set + index));
                    }
                }
                node.barrier();
                node.barrier();
            }
            return;
        }
        const LegacyBuffer local(kib);
        const Remote remote(node);
        for (const unsigned set : sets) {
            node.barrier();
            for (size_t index = 0; index < chunk_count; ++index) {
                if (has(set, index)) {
                    get_until_direct(remote, local.address(), kib, index * chunk_size);
                    EXPECT_TRUE(same_bytes(local.read(), random_bytes(kib, set + index)));
                }
            }
            node.barrier();
        }
    });
}

TEST(StandingKey, ReachesNoChunkThatIsMappedAfterUcpMemUnmap)
{
    for (const auto type : {CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CU_MEM_HANDLE_TYPE_NONE}) {
        run_nodes({.messages = no_chunk}, [type](Node& node) {
            if (node.rank.index() == owner) {
                Range range(type);
                offer(node, range.address(), range_size);
                range.replace_all(10);
                expect_overwritten(node, range, 10);
                node.withdraw_offers();
                range.replace_all(20);
                const Exposed next_registration(node.context, range.address(), range_size);
                static_cast<void>(next_registration.key());
                node.barrier();
                node.barrier();
                EXPECT_TRUE(same_bytes(range.read(), random_bytes(range_size, 20)));
                return;
            }
            const LegacyBuffer local(range_size);
            const Remote remote(node);
            node.barrier();
            expect_and_overwrite(remote, local, 10);
            node.barrier();
            node.barrier();
            void* pointer = nullptr;
            EXPECT_NE(ucp_rkey_ptr(remote.key(), remote.address(), &pointer), UCS_OK);
            EXPECT_EQ(remote.put(local.address(), range_size), UCS_ERR_INVALID_ADDR);
            node.barrier();
        });
    }
}

TEST(StandingKey, ServesItsOwnProcessInTheSameWay)
{
    run_scenario({.ranks = 1, .messages = no_chunk}, [](Rank&) {
        const UcpContext context;
        Worker worker(context);
        Range range;
        const LegacyBuffer local(range_size);
        std::optional<Exposed> exposed(std::in_place, context, range.address(), range_size);
        const Remote remote(worker, worker.connect(worker.address()), exposed->key());
        for (const uint64_t seed : {10, 20}) {
            range.unmap_all();
            EXPECT_EQ(remote.get(local.address(), kib), UCS_ERR_INVALID_ADDR);
            range.map_all(seed);
            expect_and_overwrite(remote, local, seed);
            EXPECT_TRUE(same_bytes(range.read(), random_bytes(range_size, seed + 1)));
        }
        EXPECT_EQ(counter("own_bytes"), 4 * range_size);
        exposed.reset();
        range.replace_all(30);
        EXPECT_EQ(remote.put(local.address(), range_size), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(same_bytes(range.read(), random_bytes(range_size, 30)));
    });
}

TEST(StandingKey, StaysWithTheProxyWhereItsOwnerSeesNoUnmap)
{
    const RunOptions no_hooks = with({{"UCX_MEM_CUDA_HOOK_MODE", "none"},
                                      {"UCX_MEMTYPE_CACHE", "n"},
                                      {"UCX_RCACHE_ENABLE", "n"}});
    run_nodes({.options = no_hooks}, [](Node& node) {
        if (node.rank.index() == owner) {
            Range range;
            offer(node, range.address(), range_size);
            node.barrier();
            range.replace_all(10);
            expect_overwritten(node, range, 10);
            return;
        }
        const LegacyBuffer local(range_size);
        const Remote remote(node);
        EXPECT_TRUE(eventually([&] {
            EXPECT_EQ(remote.get(local.address(), kib), UCS_OK);
            return counter("fallbacks") + counter("vmm_bytes") != 0;
        }));
        node.barrier();
        node.barrier();
        expect_and_overwrite(remote, local, 10);
        node.barrier();
    });
}

} // namespace
} // namespace ipcx::test
