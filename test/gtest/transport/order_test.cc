// With no fence, transfers take effect in the order of posting wherever that can be seen.
#include "gtest/transport/fixture.h"

#include <deque>
#include <random>

namespace ipcx::test {
namespace {

class Order : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(Order);

constexpr std::array ordered_sizes{size_t{4}, size_t{64}, 4 * kib, 64 * kib, 5 * mib};
constexpr size_t room = ordered_sizes.back();

// Rank 1's buffer has seed 1.
void with_remote(Node& node, size_t size, const std::function<void(const Remote&)>& body)
{
    if (node.rank.index() == 1) {
        const Checked target(size, 1);
        offer(node, target.address(), size);
        node.barrier();
    } else {
        body(Remote(node));
        node.barrier();
    }
}

TEST_P(Order, TheLaterOfTwoPutsWinsAndAGetSeesIt)
{
    run([](Node& node) {
        with_remote(node, room, [&](const Remote& remote) {
            const Checked source(2 * room, 2);
            const Bytes bytes = random_bytes(source.size(), 2);
            const LegacyBuffer fetched(room);
            size_t from = 0;
            for (const size_t first : ordered_sizes) {
                for (const size_t second : ordered_sizes) {
                    from += 16;
                    remote.put_and_forget(source.address(room), first, room - first);
                    remote.put_and_forget(source.address(from), second, room - second);
                    EXPECT_EQ(remote.get(fetched.address(), second, room - second), UCS_OK);
                    EXPECT_TRUE(same_bytes(read_device(fetched.address(), second),
                                           slice(bytes, from, second)))
                        << first << " bytes, then " << second;
                }
            }
        });
    });
}

TEST_P(Order, AFlagLandsAfterTheDataThatAKernelThenReads)
{
    constexpr size_t size = 16 * mib;
    run([](Node& node) {
        const LegacyBuffer buffer(size + kib);
        const CUdeviceptr last_word = buffer.address() + size - 4;
        const CUdeviceptr flag = buffer.address() + size + 64;
        const TestModule module;
        WaitingKernel kernel;
        const PinnedBuffer seen(4);
        std::optional<Remote> remote;
        if (node.rank.index() == 1) {
            offer(node, buffer.address(), buffer.size());
        } else {
            remote.emplace(node);
        }
        for (uint8_t round = 1; round <= 12; ++round) {
            const Bytes word{round, 0, 0, 0};
            if (remote) {
                write_device(last_word, word);
                write_device(flag, word);
                node.barrier();
                const size_t length = round % 2 == 0 ? size : 64 * kib;
                remote->put_and_forget(last_word + 4 - length, length, size - length);
                EXPECT_EQ(remote->put(flag, 4, flag - buffer.address()), UCS_OK);
                continue;
            }
            kernel.start({.time_limit = 20s, .word = flag, .value = round});
            ASSERT_CU_OK(module.move_word(seen.address(), last_word, kernel.stream()));
            node.barrier();
            EXPECT_TRUE(kernel.finish());
            EXPECT_EQ(*static_cast<const uint32_t*>(seen.pointer()), round);
        }
    });
}

// A second address for the first chunk of a buffer.
class Alias {
public:
    explicit Alias(const VmmBuffer& buffer) : size_(buffer.chunks()[0].size)
    {
        const CUmemAccessDesc access = device_access(current_device());
        REQUIRE_CU_OK(cuMemAddressReserve(&address, size_, 0, 0, 0));
        REQUIRE_CU_OK(cuMemMap(address, size_, 0, buffer.chunks()[0].handle, 0));
        REQUIRE_CU_OK(cuMemSetAccess(address, size_, &access, 1));
    }
    Alias(const Alias&) = delete;
    Alias& operator=(const Alias&) = delete;
    ~Alias()
    {
        cuMemUnmap(address, size_);
        cuMemAddressFree(address, size_);
    }

    CUdeviceptr address = 0;

private:
    size_t size_;
};

// Each get is followed by a put of its buffer to another peer, on one of two endpoints in turn.
TEST(Cancelling, APutDoesNotFailTheGetThatCameBeforeIt)
{
    run_nodes({.ranks = 3}, {.error_handling = true}, [](Node& node) {
        constexpr size_t blocks = 24;
        const Checked own(blocks * kib, node.rank.index());
        if (node.rank.index() != 0) {
            offer(node, own.address(), own.size(), 0);
            node.barrier();
            return;
        }
        const Remote source(node, 1);
        const PackedKey key = PackedKey::receive(node.rank, 2);
        const std::array eps{node.worker.connect(node.address_of(2)),
                             node.worker.connect(node.address_of(2))};
        const std::array targets{Remote(node.worker, eps[0], key),
                                 Remote(node.worker, eps[1], key)};
        EXPECT_EQ(source.get(own.address(), kib), UCS_OK);
        for (const Remote& target : targets) {
            EXPECT_EQ(target.put(own.address(), kib), UCS_OK);
        }
        std::vector<ucs_status_ptr_t> gets;
        for (size_t at = 0; at < own.size(); at += kib) {
            gets.push_back(source.post_get(own.address(at), kib, at));
            targets[at / kib % 2].put_and_forget(own.address(at), kib, at);
        }
        for (ucp_ep_h ep : eps) {
            node.worker.close(ep, true);
        }
        for (ucs_status_ptr_t get : gets) {
            EXPECT_EQ(node.worker.wait(get), UCS_OK);
        }
        EXPECT_TRUE(
            same_bytes(read_device(own.address(), own.size()), random_bytes(own.size(), 1)));
        node.barrier();
    });
}

TEST_P(Order, HoldsBetweenTwoAddressesOfOneChunk)
{
    run([](Node& node) {
        constexpr size_t size = 8 * kib;
        const VmmBuffer chunk({2 * mib});
        const Alias alias(chunk);
        if (node.rank.index() == 1) {
            offer(node, chunk.address(), size);
            offer(node, alias.address, size);
            node.barrier();
            return;
        }
        const Remote first(node);
        const Remote second(node);
        const Checked source(32 * size, 2);
        const Bytes bytes = random_bytes(source.size(), 2);
        const LegacyBuffer fetched(size);
        for (size_t from = size; from < source.size(); from += size) {
            first.put_and_forget(source.address(), size);
            second.put_and_forget(source.address(from), size);
            EXPECT_EQ(first.get(fetched.address(), size), UCS_OK);
            EXPECT_TRUE(same_bytes(fetched.read(), slice(bytes, from, size)));
        }
        node.barrier();
    });
}

// Every rank works out the same transfers, and what they leave if they are made one by one.
struct Plan {
    struct Transfer {
        bool is_put;
        int peer;
        size_t key, local, remote, size;
    };
    static constexpr size_t size = 6 * mib;
    static constexpr std::array<size_t, 2> key_starts{0, 3 * kib};

    explicit Plan(uint64_t seed)
    {
        std::mt19937_64 random(seed);
        for (int i = 0; i < 1500; ++i) {
            const size_t longest = i % 250 == 0 ? 5 * mib : size_t{4} << random() % 16;
            Transfer next{random() % 2 == 0,
                          1 + static_cast<int>(random() % 2),
                          random() % 2,
                          0,
                          0,
                          longest - random() % (longest / 8 + 3)};
            // Near one end or the other, so that short ones meet each other and long ones' ends.
            const auto place = [&](size_t least) {
                const size_t offset = random() % (16 * kib);
                return random() % 2 == 0 ? least + offset : size - next.size - offset;
            };
            next.local = place(0);
            next.remote = place(key_starts[next.key]);
            uint8_t* const local = &bytes[0][next.local];
            uint8_t* const remote = &bytes[next.peer][next.remote];
            std::copy_n(next.is_put ? local : remote, next.size, next.is_put ? remote : local);
            transfers.push_back(next);
        }
    }

    std::array<Bytes, 3> bytes{random_bytes(size, 0), random_bytes(size, 1), random_bytes(size, 2)};
    std::vector<Transfer> transfers;
};

void make_random_transfers(const Node& node, Memory kind)
{
    const int own = node.rank.index();
    for (const uint64_t seed : {1, 2}) {
        const Plan plan(seed);
        Checked buffer(Plan::size, own, kind);
        std::deque<Remote> keys;
        for (const size_t start : Plan::key_starts) {
            if (own != 0) {
                offer(node, buffer.address(start), Plan::size - start, 0);
            } else {
                keys.emplace_back(node, 1);
                keys.emplace_back(node, 2);
            }
        }
        for (size_t i = 0; own == 0 && i < plan.transfers.size(); ++i) {
            const auto& [is_put, peer, key, local, remote, size] = plan.transfers[i];
            const Remote& through = keys[2 * key + peer - 1];
            const size_t offset = remote - Plan::key_starts[key];
            is_put ? through.put_and_forget(buffer.address(local), size, offset)
                   : through.get_and_forget(buffer.address(local), size, offset);
            if (seed == 2 && i % 7 == 0) {
                node.worker.progress();
            }
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        node.barrier();
        buffer.expect(plan.bytes[own]);
        EXPECT_TRUE(buffer.is_as_expected()) << "seed " << seed;
    }
}

TEST_P(Order, RandomOverlappingTransfersLeaveWhatTheyWouldOneByOne)
{
    run({.ranks = 3}, {}, [](Node& node) { make_random_transfers(node, Memory::legacy); });
}

TEST(Proxy, RandomOverlappingTransfersKeepTheirOrderThroughHostStaging)
{
    SKIP_UNLESS_SIMCUDA();
    run_nodes({.ranks = 3}, [](Node& node) {
        simulator::inject({"cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY, 1, true});
        make_random_transfers(node, Memory::default_pool);
    });
}

} // namespace
} // namespace ipcx::test
