// ipcx shares the driver's state with the program and the built-in, and disturbs neither.
#include "gtest/contract/contract.h"
#include "gtest/transport/fixture.h"

#include <dlfcn.h>

#include <atomic>
#include <latch>

namespace ipcx::test {
namespace {

class Coexistence : public BesideBuiltin {};
INSTANTIATE_OVER_BOTH(Coexistence);

TEST_P(Coexistence, ClosingOneEndpointLeavesAFabricPoolToTheOther)
{
    SKIP_UNLESS_SIMCUDA();
    // The GPU-side API gives the built-in an endpoint too, and so both import the pointer.
    // The built-in keeps its import of the pool until the process ends.
    run({.options = with({{"SIMCUDA_FABRIC", "all"}}), .checks_for_leaks = false},
        {.more_features = UCP_FEATURE_DEVICE}, [](Node& node) {
            if (node.rank.index() == owner) {
                const PoolBuffer buffer(mib, by_fabric);
                offer(node, buffer.address(), mib);
                node.barrier();
                EXPECT_TRUE(same_bytes(buffer.read(), random_bytes(mib, 2)));
                return;
            }
            const PackedKey key = PackedKey::receive(node.rank, owner);
            const Checked first(mib, 1);
            const Checked second(mib, 2);
            ucp_ep_h other = node.worker.connect(node.address_of(owner));
            const Remote kept(node.worker, node.ep(), key);
            EXPECT_EQ(Remote(node.worker, other, key).put(first.address(), mib), UCS_OK);
            EXPECT_EQ(node.worker.close(other), UCS_OK);
            const Checked unrelated(mib, 3, Memory::default_pool);
            EXPECT_EQ(kept.put(second.address(), mib), UCS_OK);
            EXPECT_TRUE(unrelated.is_as_expected());
            node.barrier();
        });
}

// The owner hands one pool allocation over twice: by the driver's own calls, and through UCX.
struct SharedTwice {
    explicit SharedTwice(const Node& node)
    {
        buffer.write(random_bytes(mib, 1));
        node.rank.send_descriptor(importer, export_pool(pool.get()).get());
        node.rank.send(importer, export_pointer(buffer.address()));
        offer(node, buffer.address(), mib);
    }

    Pool pool;
    PoolBuffer buffer{mib, pool.get()};
};

struct ProgramsImport {
    explicit ProgramsImport(const Rank& rank)
        : pool(import_pool(rank.receive_descriptor(owner))),
          data(rank.receive<CUmemPoolPtrExportData>(owner))
    {
        const CUmemAccessDesc access = device_access(current_device());
        REQUIRE_CU_OK(cuMemPoolSetAccess(pool, &access, 1));
    }

    CUmemoryPool pool;
    CUmemPoolPtrExportData data;
};

void expect_readable(const Remote& remote)
{
    Checked local(mib, 5);
    local.expect_seed(1);
    EXPECT_EQ(remote.get(local.address(), mib), UCS_OK);
    EXPECT_TRUE(local.is_as_expected());
}

TEST_P(Coexistence, TheProgramsImportOfAPoolPointerOutlivesUcx)
{
    run_scenario(as_users_have_it({}), [](Rank& rank) {
        for (const bool program_is_first : {true, false}) {
            std::optional<Node> node(rank);
            if (rank.index() == owner) {
                const SharedTwice shared(*node);
                node.reset();
                rank.barrier();
                continue;
            }
            const ProgramsImport own(rank);
            CUdeviceptr address = program_is_first ? import_pointer(own.pool, own.data) : 0;
            {
                const Remote remote(*node);
                expect_readable(remote);
                address = program_is_first ? address : import_pointer(own.pool, own.data);
            }
            node.reset();
            EXPECT_TRUE(same_bytes(read_device(address, mib), random_bytes(mib, 1)));
            EXPECT_EQ(pool_access(own.pool, current_device()), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
            EXPECT_CU_OK(cuMemFree(address));
            EXPECT_CU_OK(cuMemPoolDestroy(own.pool));
            rank.barrier();
        }
    });
}

TEST_P(Coexistence, AKeyOutlivesTheProgramsImportOfItsPoolPointer)
{
    run([](Node& node) {
        if (node.rank.index() == owner) {
            const SharedTwice shared(node);
            node.barrier();
            return;
        }
        const ProgramsImport own(node.rank);
        const CUdeviceptr address = import_pointer(own.pool, own.data);
        const Remote remote(node);
        expect_readable(remote);
        EXPECT_CU_OK(cuMemFree(address));
        EXPECT_CU_OK(cuMemPoolDestroy(own.pool));
        expect_readable(remote);
        node.barrier();
    });
}

TEST_P(Coexistence, AnOwnerThatReopensUcxIsReachedByItsNewKey)
{
    constexpr uint64_t rounds = 20;
    run_scenario(as_users_have_it({.allows_other_messages = true}), [](Rank& rank) {
        Checked buffer(mib, rank.index());
        buffer.expect_seed(owner);
        std::optional<UcpContext> context(std::in_place);
        std::optional<Worker> worker(*context);
        for (uint64_t round = 1; round <= rounds; ++round) {
            if (rank.index() == owner) {
                // The importer then hears of the closing and of the new key at the same time.
                rank.stop(importer);
                worker.reset();
                worker.emplace(context.emplace());
                rank.send_bytes(importer, worker->address());
                Exposed(*context, buffer.address(), mib).key().send(rank, importer);
                rank.resume(importer);
            } else {
                ucp_ep_h ep = worker->connect(rank.receive_bytes(owner));
                EXPECT_EQ(
                    Remote(*worker, ep, PackedKey::receive(rank, owner)).get(buffer.address(), mib),
                    UCS_OK);
                EXPECT_TRUE(!over_ipcx() || bytes_moved() == round * mib);
                EXPECT_EQ(worker->close(ep), UCS_OK);
            }
            rank.barrier([&] { worker->progress(); });
        }
        EXPECT_TRUE(buffer.is_as_expected());
    });
}

// With ThreadSanitizer, this shows that the list of endpoints has a lock.
TEST_P(Coexistence, UcxsOwnThreadCreatesEndpointsDuringFences)
{
    constexpr int endpoints = 16;
    run([](Node& node) {
        const Checked source(mib, 1);
        if (node.rank.index() == owner) {
            offer(node, source.address(), mib);
            for (int index = 0; index < endpoints; ++index) {
                EXPECT_EQ(node.worker.flush(node.worker.connect(node.address_of(importer))),
                          UCS_OK);
            }
            node.rank.send(importer, true);
        } else {
            const Remote remote(node);
            do {
                EXPECT_EQ(ucp_worker_fence(node.worker.get()), UCS_OK);
                expect_readable(remote);
            } while (!node.rank.has_message(owner));
            node.rank.receive<bool>(owner);
        }
        node.barrier();
    });
}

void activate_device()
{
    CUcontext context = nullptr;
    REQUIRE_CU_OK(cuDevicePrimaryCtxRetain(&context, 0));
    REQUIRE_CU_OK(cuCtxSetCurrent(context));
}

TEST(Reset, OnBothSidesWithEveryKindMappedLeavesUcxToCloseInSilence)
{
    run_scenario({.makes_own_contexts = true, .checks_for_leaks = false}, [](Rank& rank) {
        activate_device();
        const Node node(rank);
        for (const Memory kind : shareable_kinds) {
            // Left to the reset, or to the process's end.
            static auto& buffers = *new std::vector<std::unique_ptr<Buffer>>;
            const Buffer& buffer = *buffers.emplace_back(allocate(kind, mib));
            buffer.write(random_bytes(mib, 1));
            offer(node, buffer.address(), mib);
            expect_readable(mapped_remote(node));
        }
        EXPECT_EQ(counter("mapped_regions"), shareable_kinds.size());
        node.barrier();
        REQUIRE_CU_OK(cuDevicePrimaryCtxReset(0)); // As cudaDeviceReset, which leaves it current.
    });
}

// The owner frees its memory, and the importer ends its context while a thread of ipcx's closes the
// mapping. `activate` makes a context current, and returns the call that ends it.
using EndContext = std::function<CUresult()>;
void expect_the_close_to_end_before(const char* call, const std::function<EndContext()>& activate)
{
    SCOPED_TRACE(call);
    run_scenario(
        {.options = with({{"UCX_CUDA_IPCX_RECLAIM_THRESH", "0"}}),
         .makes_own_contexts = true,
         .checks_for_leaks = false},
        [&](Rank& rank) {
            const EndContext end_context = activate();
            const Node node(rank);
            if (rank.index() == owner) {
                const Checked doomed(mib, 1);
                offer(node, doomed.address(), mib);
                rank.barrier();
                return;
            }
            expect_readable(Remote(node));
            std::latch closing(1);
            std::atomic<bool> is_closing = false;
            const simulator::ScopedHook slow_close("cuIpcCloseMemHandle", simcuda::Moment::before,
                                                   [&](const char*) {
                                                       is_closing = true;
                                                       closing.count_down();
                                                       std::this_thread::sleep_for(200ms);
                                                       is_closing = false;
                                                   });
            const simulator::ScopedHook alone(call, simcuda::Moment::before,
                                              [&](const char*) { EXPECT_FALSE(is_closing); });
            rank.barrier();
            closing.wait();
            EXPECT_CU_OK(end_context());
        });
}

TEST(Reset, WaitsForTheCloseThatAThreadOfIpcxHasBegun)
{
    SKIP_UNLESS_SIMCUDA();
    for (const char* version : {"cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2"}) {
        expect_the_close_to_end_before("cuDevicePrimaryCtxReset", [=]() -> EndContext {
            activate_device();
            const auto reset =
                reinterpret_cast<CUresult (*)(CUdevice)>(dlsym(RTLD_DEFAULT, version));
            return [=] { return reset(0); };
        });
    }
    expect_the_close_to_end_before("cuCtxDestroy", []() -> EndContext {
        static const auto* const never_destroyed = new OwnContext;
        CUcontext context = never_destroyed->get();
        return [=] { return cuCtxDestroy(context); };
    });
}

} // namespace
} // namespace ipcx::test
