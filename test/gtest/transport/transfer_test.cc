// Every kind of UCP operation brings the right bytes, by cuda_ipcx.
#include "gtest/transport/fixture.h"

#include "util/assert.h"

#include <numeric>
#include <random>

namespace ipcx::test {
namespace {

constexpr std::array sizes{size_t{1}, size_t{2},    size_t{15},   size_t{33}, size_t{4095},
                           4 * kib,   16 * kib + 1, 64 * kib - 7, mib + 1,    9 * mib + 5};

class EachEngine : public testing::TestWithParam<const char*> {
protected:
    static Scenario scenario() { return {.options = with({{"UCX_CUDA_IPCX_ENGINE", GetParam()}})}; }

    static void expect_only_this_engine(uint64_t bytes)
    {
        EXPECT_EQ(bytes_moved(), bytes);
        if (std::string(GetParam()) != "auto") {
            EXPECT_EQ(counter(GetParam() + std::string("_bytes")), bytes);
        }
    }
};

INSTANTIATE_TEST_SUITE_P(Transfer, EachEngine,
                         testing::Values("auto", "kernel", "driver", "bounce"),
                         [](const auto& engine) { return engine.param; });

TEST_P(EachEngine, PutsAndGetsAnyLengthAtAnyAlignment)
{
    // Both ranks work out the same pieces: every pair of alignments, then each size.
    struct Piece {
        size_t local, remote, size;
    };
    std::vector<Piece> pieces;
    size_t room = 0;
    std::minstd_rand random(1);
    for (size_t i = 0; i < 256 + sizes.size(); ++i) {
        const size_t size = i < 256 ? 1 + random() % 200 : sizes[i - 256];
        pieces.push_back({room + i % 16, room + i / 16 % 16, size});
        room += (size + 63) / 16 * 16;
    }

    run_nodes(scenario(), [&](Node& node) {
        const Bytes theirs = random_bytes(room, 2 - node.rank.index());
        if (node.rank.index() == 1) {
            Checked target(room, 2);
            offer(node, target.address(), room);
            node.barrier();
            for (const Piece& piece : pieces) {
                target.expect(slice(theirs, piece.local, piece.size), piece.remote);
            }
            EXPECT_TRUE(target.is_as_expected());
            return;
        }
        const Remote remote(node);
        const Checked source(room, 1);
        Checked fetched(room, 3);
        std::vector<ucs_status_ptr_t> requests;
        uint64_t total = 0;
        for (const Piece& piece : pieces) {
            requests.push_back(
                remote.post_get(fetched.address(piece.local), piece.size, piece.remote));
            fetched.expect(slice(theirs, piece.remote, piece.size), piece.local);
            total += 2 * piece.size;
        }
        for (ucs_status_ptr_t request : requests) {
            EXPECT_EQ(node.worker.wait(request), UCS_OK);
        }
        for (const Piece& piece : pieces) {
            ucp_request_free(
                remote.post_put(source.address(piece.local), piece.size, piece.remote));
        }
        EXPECT_EQ(node.worker.flush(node.ep()), UCS_OK);
        node.barrier();
        EXPECT_TRUE(fetched.is_as_expected());
        EXPECT_TRUE(source.is_as_expected());
        expect_only_this_engine(total);
    });
}

TEST_P(EachEngine, AFenceOrdersLargeAndSmallTransfers)
{
    constexpr size_t large = 6 * mib;
    constexpr size_t rounds = 6;
    Scenario by_own_fence = scenario();
    // Otherwise UCP may flush instead.
    by_own_fence.options.environment.insert({"UCX_FENCE_MODE", "weak"});
    run_nodes(by_own_fence, [&](Node& node) {
        if (node.rank.index() == 1) {
            const Checked target(large, 2);
            offer(node, target.address(), large);
            node.barrier();
            return;
        }
        const Remote remote(node);
        const Checked source(large + rounds * 8, 1);
        const Bytes bytes = random_bytes(source.size(), 1);
        Checked fetched(rounds * 2 * kib, 3);
        // Each get must see the put just before it, whether that took its lane or another.
        for (size_t round = 0; round < rounds; ++round) {
            for (const size_t size : {large, kib}) {
                const size_t from = round * 8 + (size == kib ? 3 : 0);
                const size_t to = (2 * round + (size == kib ? 1 : 0)) * kib;
                const size_t tail = size - kib;
                ucp_request_free(remote.post_put(source.address(from), size, large - size));
                ASSERT_EQ(ucp_worker_fence(node.worker.get()), UCS_OK);
                ucp_request_free(remote.post_get(fetched.address(to), kib, large - kib));
                ASSERT_EQ(ucp_worker_fence(node.worker.get()), UCS_OK);
                fetched.expect(slice(bytes, from + tail, kib), to);
            }
        }
        EXPECT_EQ(node.worker.flush(), UCS_OK);
        EXPECT_TRUE(fetched.is_as_expected());
        expect_only_this_engine(rounds * (large + 3 * kib));
        node.barrier();
    });
}

void exchange_active_message(const Node& node, size_t size)
{
    Checked buffer(size, node.rank.index());
    if (node.rank.index() == 0) {
        node.barrier();
        EXPECT_EQ(node.worker.wait(ucp_am_send_nbx(node.ep(), 1, nullptr, 0,
                                                   as_pointer(buffer.address()), size, &plain)),
                  UCS_OK);
        return;
    }
    void* descriptor = nullptr;
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = 1;
    handler.arg = &descriptor;
    handler.cb = [](void* kept, const void*, size_t, void* data, size_t,
                    const ucp_am_recv_param_t*) {
        *static_cast<void**>(kept) = data;
        return UCS_INPROGRESS;
    };
    ASSERT_EQ(ucp_worker_set_am_recv_handler(node.worker.get(), &handler), UCS_OK);
    node.barrier();
    ASSERT_TRUE(eventually(node.worker, [&] { return descriptor != nullptr; }));
    EXPECT_EQ(node.worker.wait(ucp_am_recv_data_nbx(node.worker.get(), descriptor,
                                                    as_pointer(buffer.address()), size, &plain)),
              UCS_OK);
    buffer.expect_seed(0);
    EXPECT_TRUE(buffer.is_as_expected());
}

// UCP has no rendezvous for streams, so it stages them whatever the transport.
void exchange_stream(const Node& node, size_t size)
{
    Checked buffer(size, node.rank.index());
    ucp_request_param_t all{};
    all.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    all.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    size_t received = 0;
    void* const pointer = as_pointer(buffer.address());
    EXPECT_EQ(
        node.worker.wait(node.rank.index() == 0
                             ? ucp_stream_send_nbx(node.ep(), pointer, size, &plain)
                             : ucp_stream_recv_nbx(node.ep(), pointer, size, &received, &all)),
        UCS_OK);
    buffer.expect_seed(0);
    EXPECT_TRUE(buffer.is_as_expected());
}

struct Mode {
    const char* name;
    NodeOptions options;
    Environment environment;
};

class EachMode : public testing::TestWithParam<Mode> {};

INSTANTIATE_TEST_SUITE_P(
    Transfer, EachMode,
    testing::Values(
        Mode{"plain", {}, {}}, Mode{"sleeping", {.sleeps = true}, {}},
        Mode{"error_handling", {.error_handling = true}, {}},
        Mode{"put_rendezvous", {}, {{"UCX_RNDV_SCHEME", "put_zcopy"}, {"UCX_RNDV_THRESH", "1"}}},
        Mode{"beside_the_builtin", {}, {{"UCX_TLS", std::nullopt}}}),
    [](const auto& mode) { return mode.param.name; });

TEST_P(EachMode, CarriesTagAndActiveMessagesWholeAndLeavesStreamsWorking)
{
    run_nodes({.options = with(GetParam().environment)}, GetParam().options, [](Node& node) {
        for (const size_t size : sizes) {
            // Short messages are eager, and over TCP longer ones too.
            const bool direct = pass_message(node, size, size);
            EXPECT_TRUE(direct || size < (GetParam().options.error_handling ? mib : 16 * kib))
                << size;
        }
        const uint64_t before = bytes_moved();
        exchange_active_message(node, mib);
        node.barrier();
        EXPECT_EQ(sum_of_both(node, bytes_moved() - before), mib);
        exchange_stream(node, 100 * kib);
        EXPECT_EQ(counter("fallbacks"), 0);
    });
}

TEST(Transfer, ScatteredBlocksLeaveInFewBatches)
{
    constexpr size_t blocks = 5000;
    constexpr size_t block = 100;
    constexpr size_t pitch = 128;
    std::vector<size_t> places(blocks);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::minstd_rand(1));

    run_nodes({.options = by_kernel}, [&](Node& node) {
        const Checked source(blocks * block, 1);
        for (const bool as_one_put : {false, true}) {
            if (node.rank.index() == 1) {
                Checked target(blocks * pitch, 2);
                offer(node, target.address(), target.size());
                const Bytes bytes = random_bytes(source.size(), 1);
                for (size_t i = 0; i < blocks; ++i) {
                    target.expect(slice(bytes, i * block, block), places[i] * pitch);
                }
                node.barrier();
                EXPECT_TRUE(target.is_as_expected());
                continue;
            }
            const Remote remote(node);
            const uint64_t batches = counter("batches");
            std::vector<void*> from;
            std::vector<uint64_t> to;
            for (size_t i = 0; i < blocks; ++i) {
                from.push_back(as_pointer(source.address(i * block)));
                to.push_back(remote.address() + places[i] * pitch);
                if (!as_one_put) {
                    ucp_request_free(
                        remote.post_put(source.address(i * block), block, places[i] * pitch));
                }
            }
            if (as_one_put) {
                const std::vector<size_t> lengths(blocks, block);
                const std::vector<ucp_rkey_h> keys(blocks, remote.key());
                ucp_dt_local_sgl_t local{};
                local.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
                local.buffers = from.data();
                local.lengths = lengths.data();
                const ucp_dt_remote_sgl_t there{UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                                    UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                                    UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                                to.data(), lengths.data(), keys.data()};
                ucp_request_param_t params{};
                params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                      UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                                      UCP_OP_ATTR_FIELD_REMOTE_COUNT;
                params.datatype = params.remote_datatype = ucp_dt_make_sgl();
                params.remote = &there;
                params.remote_count = blocks;
                EXPECT_EQ(
                    node.worker.wait(ucp_put_nbx(node.ep(), &local, blocks, UCP_REMOTE_ADDR_INVALID,
                                                 UCP_RKEY_INVALID, &params)),
                    UCS_OK);
            }
            EXPECT_EQ(node.worker.flush(), UCS_OK);
            EXPECT_EQ(counter("kernel_transfers"), as_one_put ? 2 * blocks : blocks);
            // How single puts gather depends on the time between them, which sanitizers stretch.
            EXPECT_LE(counter("batches") - batches, as_one_put         ? (blocks + 1023) / 1024
                                                    : is_checked_build ? blocks
                                                                       : blocks / 4);
            node.barrier();
        }
    });
}

// Each of `threads` threads puts its own slice of a seeded buffer in many pieces, and reads it
// back.
void copy_from_threads(Node& node, bool one_worker)
{
    constexpr size_t threads = 4;
    constexpr size_t slice = 256 * kib;
    constexpr size_t piece = 4 * kib;
    Checked buffer(threads * slice, node.rank.index());
    if (node.rank.index() == 1) {
        offer(node, buffer.address(), buffer.size());
        node.barrier();
        buffer.expect_seed(0);
        EXPECT_TRUE(buffer.is_as_expected());
        return;
    }
    const PackedKey key = PackedKey::receive(node.rank, 1);
    Checked fetched(buffer.size(), 5);
    std::vector<std::jthread> running;
    for (size_t thread = 0; thread < threads; ++thread) {
        // These threads have no context of their own.
        running.emplace_back([&, start = thread * slice] {
            std::optional<Worker> own;
            ucp_ep_h ep =
                one_worker ? node.ep() : own.emplace(node.context).connect(node.address_of(1));
            const Worker& worker = one_worker ? node.worker : *own;
            {
                const Remote remote(worker, ep, key);
                for (size_t at = start; at < start + slice; at += piece) {
                    ucp_request_free(remote.post_put(buffer.address(at), piece, at));
                    worker.progress();
                }
                EXPECT_EQ(worker.flush(ep), UCS_OK);
                EXPECT_EQ(remote.get(fetched.address(start), slice, start), UCS_OK);
            }
            EXPECT_TRUE(one_worker || own->close(ep) == UCS_OK);
            EXPECT_EQ(current_context(), nullptr);
        });
    }
    running.clear();
    fetched.expect_seed(0);
    EXPECT_TRUE(fetched.is_as_expected());
    EXPECT_EQ(bytes_moved(), 2 * buffer.size());
    EXPECT_EQ(counter("cache_misses"), 1) << "the workers share one mapping";
    node.barrier();
}

TEST(Transfer, ALocalBufferMayBeInHostMemoryThatIsPinnedInPart)
{
    run_nodes({}, [](Node& node) {
        for (const Memory kind : {Memory::pinned, Memory::pageable, Memory::managed}) {
            EXPECT_TRUE(get_and_put(node, kind, Memory::legacy, mib)) << name_of(kind);
        }
        const Checked source(mib, 1);
        if (node.rank.index() == 1) {
            offer(node, source.address(), mib);
        } else {
            Bytes local(mib);
            REQUIRE_CU_OK(cuMemHostRegister(local.data(), mib / 2, 0));
            EXPECT_EQ(Remote(node).get(reinterpret_cast<CUdeviceptr>(local.data()), mib), UCS_OK);
            EXPECT_TRUE(same_bytes(local, random_bytes(mib, 1)));
            EXPECT_CU_OK(cuMemHostUnregister(local.data()));
        }
        node.barrier();
    });
}

TEST(Transfer, SeveralWorkersCopyAtOnce)
{
    run_nodes({}, [](Node& node) { copy_from_threads(node, false); });
}

TEST(Transfer, SeveralThreadsShareOneWorker)
{
    run_nodes({}, {.thread_mode = UCS_THREAD_MODE_MULTI},
              [](Node& node) { copy_from_threads(node, true); });
}

TEST(Transfer, ClosingOneEndpointLeavesAnothersMappingAndAKeyMayGoBeforeItsTransfer)
{
    run_nodes({}, [](Node& node) {
        Checked buffer(64 * kib, node.rank.index());
        if (node.rank.index() == 1) {
            offer(node, buffer.address(), buffer.size());
            node.barrier();
            return;
        }
        const PackedKey key = PackedKey::receive(node.rank, 1);
        std::optional<Remote> kept(std::in_place, node.worker, node.ep(), key);
        {
            Worker other(node.context);
            ucp_ep_h ep = other.connect(node.address_of(1));
            EXPECT_EQ(Remote(other, ep, key).get(buffer.address(), kib), UCS_OK);
            EXPECT_EQ(other.close(ep), UCS_OK);
        }
        ucs_status_ptr_t request = kept->post_get(buffer.address(), buffer.size());
        kept.reset();
        EXPECT_EQ(node.worker.wait(request), UCS_OK);
        buffer.expect_seed(1);
        EXPECT_TRUE(buffer.is_as_expected());
        EXPECT_EQ(counter("cache_misses"), 1);
        EXPECT_EQ(bytes_moved(), kib + buffer.size());
        node.barrier();
    });
}

TEST(Transfer, MoreThanFourGibibytesArriveInOnePut)
{
    if (on_simcuda()) {
        GTEST_SKIP() << "needs a GPU's speed and memory";
    }
    constexpr size_t size = 4 * gib + 3 * mib + 1;
    constexpr std::array probes{size_t{0}, gib - kib, 2 * gib - kib, 4 * gib - kib, size - 2 * kib};
    run_nodes({}, [&](Node& node) {
        const LegacyBuffer buffer(size);
        for (const size_t at : probes) {
            write_device(buffer.address() + at, random_bytes(2 * kib, at + node.rank.index()));
        }
        if (node.rank.index() == 1) {
            offer(node, buffer.address(), size);
        } else {
            EXPECT_EQ(Remote(node).put(buffer.address(), size), UCS_OK);
            EXPECT_EQ(bytes_moved(), size);
        }
        node.barrier();
        for (const size_t at : probes) {
            EXPECT_TRUE(
                same_bytes(read_device(buffer.address() + at, 2 * kib), random_bytes(2 * kib, at)));
        }
    });
}

} // namespace
} // namespace ipcx::test
