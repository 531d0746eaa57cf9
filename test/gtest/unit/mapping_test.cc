// What is particular to pools and to VMM ranges, and what imports may wait for.
#include "gtest/support/kernels.h"
#include "gtest/unit/fixture.h"

#include <malloc.h>

#include <future>

namespace ipcx::test {
namespace {

using simcuda::Moment;
using simulator::call_count;

constexpr Shape in_common_pool{.kind = HandleType::pool, .in_common_pool = true};

DispatcherSettings keeping_nothing()
{
    DispatcherSettings settings = patient_settings();
    settings.cache.max_regions = 0;
    return settings;
}

void on_threads(size_t count, const std::function<void()>& body)
{
    std::vector<std::jthread> threads;
    while (threads.size() < count) {
        threads.emplace_back([&] { EXPECT_NO_THROW(body()); });
    }
}

Span chunks_of(const PackedRkey& whole, size_t first, size_t count)
{
    return {whole.bounds.start + first * chunk_size, count * chunk_size};
}

TEST(PoolImport, HappensOnceForThePoolAndOnceForEachPointer)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        std::vector<PackedRkey> keys;
        while (keys.size() < 6) {
            keys.push_back(owner.allocate(in_common_pool));
            keys.push_back(owner.key_for({keys.back().bounds.start + kib, kib}));
        }
        Instance instance;
        on_threads(4, [&] {
            for (const PackedRkey& key : keys) {
                EXPECT_TRUE(instance.unpack(key));
            }
        });
        EXPECT_EQ(call_count("cuMemPoolImportFromShareableHandle"), 1);
        EXPECT_EQ(call_count("cuMemPoolImportPointer"), 3);
    });
}

TEST(PoolImport, TellsANewPoolFromTheOneThatHadItsHandle)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const simcuda::Resources before = held_resources();
        Instance instance;
        PackedRkey key = owner.allocate({HandleType::pool});
        for (const Hooks hooks : {Hooks::on, Hooks::off, Hooks::on}) {
            EXPECT_TRUE(shows_owners_bytes(instance.unpack(key), owner));
            owner.free(key, hooks);
            const PackedRkey old = std::exchange(key, owner.allocate({HandleType::pool}));
            ASSERT_EQ(key.pool, old.pool);
        }
        EXPECT_TRUE(shows_owners_bytes(instance.unpack(key), owner));
        owner.free(key);
        EXPECT_TRUE(resources_return_to(before));
    });
}

TEST(PoolImport, WaitsForTheFreeOfTheSamePointer)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate({HandleType::pool});
        Instance instance(keeping_nothing());
        RkeyHandle rkey = instance.unpack(key);
        std::atomic<bool> freeing = false;
        std::atomic<bool> imported = false;
        std::atomic<bool> freed = false;
        {
            // Gives an import every chance to get in ahead of the free.
            const simulator::ScopedHook slow("cuMemFreeAsync", Moment::before, [&](const char*) {
                freeing = true;
                EXPECT_FALSE(eventually([&] { return imported.load(); }, 200ms));
            });
            const simulator::ScopedHook done("cuMemFreeAsync", Moment::after,
                                             [&](const char*) { freed = true; });
            const simulator::ScopedHook import("cuMemPoolImportPointer", Moment::after,
                                               [&](const char*) { imported = true; });
            rkey.reset();
            EXPECT_TRUE(eventually([&] { return freeing.load(); }));
            rkey = instance.unpack(key);
            EXPECT_TRUE(eventually([&] { return freed.load(); }));
        }
        EXPECT_TRUE(shows_owners_bytes(rkey, owner));
    });
}

// Beside other tests on a GPU, each round takes about 60 ms.
TEST(PoolImport, ThatTheDriverHasDroppedIsNotReportedAsALeak)
{
    with_owner([](const Owner& owner) {
        Instance instance;
        const PackedRkey key = owner.allocate({HandleType::pool});
        const RkeyHandle rkey = instance.unpack(key);
        ASSERT_TRUE(shows_owners_bytes(rkey, owner));
        REQUIRE_CU_OK(cuMemFree(rkey->region().mapping_for(primary_of(0)).address));
        owner.free(key);
        EXPECT_TRUE(mapped_regions_become(0));
    });
}

TEST(PoolImportAlone, IsFreedWhileAnotherThreadSynchronises)
{
    with_owner([](const Owner& owner) {
        mallopt(M_PERTURB, 0xa5); // The driver's use of freed host memory then crashes at once.
        const PackedRkey key = owner.allocate({HandleType::pool});
        Instance instance(keeping_nothing());
        const std::jthread synchroniser([](const std::stop_token& stop) {
            const PrimaryContext context;
            while (!stop.stop_requested()) {
                const PoolBuffer buffer(kib, default_pool());
            }
        });
        for (int round = 0; round < (on_simcuda() ? 20 : 3000); ++round) {
            ASSERT_TRUE(instance.unpack(key));
        }
        EXPECT_TRUE(shows_owners_bytes(instance.unpack(key), owner));
        EXPECT_TRUE(mapped_regions_become(0));
        if (on_simcuda()) {
            EXPECT_EQ(call_count("cuMemFree"), 0);
        }
    });
}

TEST(PoolImport, IsFreedWhileAKernelHoldsEverySm)
{
    with_owner([](const Owner& owner) {
        const PackedRkey key = owner.allocate({HandleType::pool});
        Instance instance(keeping_nothing());
        const TestModule module;
        const LegacyBuffer word(kib);
        const std::array<Stream, 40> streams;
        WaitingKernel kernel;
        kernel.start({.hold_every_sm = true});
        // Work that waits behind it, on more streams than the GPU has queues.
        for (const Stream& stream : streams) {
            EXPECT_CU_OK(module.move_word(word.address(), word.address(), stream.get()));
        }
        for (int round = 0; round < 40; ++round) {
            EXPECT_TRUE(instance.unpack(key));
            EXPECT_TRUE(mapped_regions_become(0));
        }
        const RkeyHandle rkey = instance.unpack(key);
        EXPECT_TRUE(kernel.finish()) << "a free has waited for the kernel";
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_TRUE(shows_owners_bytes(rkey, owner));
    });
}

TEST(Imports, RaceWithClosesOfTheSameMemory)
{
    with_owner([](const Owner& owner) {
        for (const Shape& shape : each_kind) {
            SCOPED_TRACE(shape);
            const PackedRkey key = owner.allocate(shape);
            const uint64_t stamp = owner.stamp_at(key.bounds.start);
            Instance instance(keeping_nothing());
            on_threads(3, [&] {
                for (int round = 0; round < 100; ++round) {
                    const RkeyHandle rkey = instance.unpack(key);
                    ASSERT_TRUE(rkey);
                    ASSERT_EQ(stamp_through(*rkey, key.bounds.start), stamp);
                }
            });
            EXPECT_TRUE(mapped_regions_become(0));
        }
    });
}

TEST(Imports, AndClosesOnAnyThreadSpareAGraphCapture)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_devices(2), [](const Owner& owner) {
        const PrimaryContext second(1);
        const Stream stream;
        const simcuda::Resources before = held_resources();
        for (const Shape& shape : each_kind) {
            SCOPED_TRACE(shape);
            const PackedRkey freed = owner.allocate(shape);
            ASSERT_CU_OK(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
            {
                Instance instance;
                EXPECT_TRUE(instance.unpack(freed, 1));
                owner.free(freed);
                EXPECT_TRUE(resources_return_to(before));
                EXPECT_TRUE(instance.unpack(owner.allocate(shape), 1));
            }
            CUgraph graph = nullptr;
            ASSERT_CU_OK(cuStreamEndCapture(stream.get(), &graph));
            EXPECT_CU_OK(cuGraphDestroy(graph));
        }
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        EXPECT_CU_OK(cuThreadExchangeStreamCaptureMode(&mode));
        EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL) << "the thread's mode was not restored";
    });
}

TEST(Imports, ThatAreSlowDelayOnlyThoseWhoNeedTheSameMemory)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        for (const auto& [shape, call] :
             {std::pair(Shape{HandleType::legacy}, "cuIpcOpenMemHandle"),
              std::pair(Shape{HandleType::vmm}, "cuMemMap"),
              std::pair(Shape{HandleType::pool}, "cuMemPoolImportFromShareableHandle")}) {
            SCOPED_TRACE(shape);
            Instance instance;
            const PackedRkey slow = owner.allocate(shape);
            std::atomic<int> calls = 0;
            std::atomic<bool> others_are_done = false;
            const simulator::ScopedHook hook(call, Moment::before, [&](const char*) {
                if (++calls == 1) {
                    EXPECT_TRUE(eventually([&] { return others_are_done.load(); }));
                }
            });
            const auto unpack_slow = [&] { return instance.unpack(slow); };
            auto first = std::async(std::launch::async, unpack_slow);
            EXPECT_TRUE(eventually([&] { return calls == 1; }));
            auto second = std::async(std::launch::async, unpack_slow);

            const PackedRkey other = owner.allocate(shape);
            EXPECT_TRUE(shows_owners_bytes(instance.unpack(other), owner));
            owner.free(other);
            EXPECT_TRUE(mapped_regions_become(0));
            EXPECT_EQ(second.wait_for(0s), std::future_status::timeout);

            others_are_done = true;
            EXPECT_TRUE(shows_owners_bytes(first.get(), owner));
            EXPECT_TRUE(shows_owners_bytes(second.get(), owner));
            EXPECT_EQ(calls, 2);
        }
    });
}

TEST(Imports, WhoseOwnerDiesMeanwhileGiveAKeyThatFails)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner(with_mortal_owner(), [](const Owner& owner) {
        Instance instance;
        const RkeyHandle witness = instance.unpack(owner.allocate({HandleType::vmm}));
        const PackedRkey key = owner.allocate({HandleType::vmm});
        const simulator::ScopedHook hook("cuMemSetAccess", Moment::after, [&](const char*) {
            owner.kill();
            EXPECT_TRUE(
                eventually([&] { return witness->check(witness->bounds()) != Status::ok; }));
        });
        const RkeyHandle rkey = instance.unpack(key);
        ASSERT_TRUE(rkey);
        EXPECT_EQ(rkey->check(key.bounds), Status::peer_gone);
        EXPECT_TRUE(mapped_regions_become(0));
    });
}

TEST(Imports, OfMemoryThatIsFreedMeanwhileGiveAKeyThatFails)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const simcuda::Resources before = held_resources();
        for (const auto& [shape, call] :
             {std::pair(Shape{HandleType::legacy}, "cuIpcOpenMemHandle"),
              std::pair(Shape{HandleType::vmm, 2}, "cuMemSetAccess"),
              std::pair(in_common_pool, "cuMemPoolImportPointer")}) {
            for (const Moment moment : {Moment::before, Moment::after}) {
                SCOPED_TRACE(shape);
                Instance instance;
                const PackedRkey key = owner.allocate(shape);
                const PackedRkey stale = owner.allocate({HandleType::vmm});
                owner.free(stale);
                // A subscription that arrives between a free's report and the free gets no reply,
                // so a round trip first lets the owner see it.
                const auto free_meanwhile = [&, once = true](const char*) mutable {
                    if (std::exchange(once, false)) {
                        std::thread([&] { instance.unpack(stale); }).join();
                        owner.free(key);
                    }
                };
                const simulator::ScopedHook hook(call, moment, free_meanwhile);
                // Staging is no answer: the owner would copy from memory that is not there.
                const RkeyHandle rkey = instance.unpack(key);
                ASSERT_TRUE(rkey);
                EXPECT_TRUE(eventually([&] { return rkey->check(key.bounds) == Status::freed; }));
                EXPECT_TRUE(resources_return_to(before));
            }
        }
    });
}

TEST(VmmImport, TakesTheMostChunksWithFewDescriptorsAndNoMore)
{
    SKIP_UNLESS_SIMCUDA();
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "too slow under a sanitizer";
#endif
    with_owner({.environment = {{"SIMCUDA_MEMORY", "130G"}}}, [](const Owner& owner) {
        static constexpr rlimit usual{1024, 1024};
        checked(setrlimit(RLIMIT_NOFILE, &usual), "setrlimit");
        const Span most = owner.run([](Holdings& holdings) {
            checked(setrlimit(RLIMIT_NOFILE, &usual), "setrlimit");
            auto buffer = std::make_unique<VmmBuffer>(std::vector(max_chunks + 1, chunk_size));
            const Span span{buffer->address(), buffer->size() - chunk_size};
            holdings.stamp(span.start);
            holdings.stamp(span.end() - chunk_size);
            holdings.held[span.start].buffer = std::move(buffer);
            return span;
        });
        const size_t descriptors = open_descriptors();
        {
            Instance instance;
            const RkeyHandle rkey = instance.dispatcher.importer.map(owner.key_for(most), 0);
            ASSERT_TRUE(rkey);
            EXPECT_EQ(rkey->region().chunk_count(), 65536);
            for (const uint64_t address : {most.start, most.end() - chunk_size}) {
                EXPECT_EQ(stamp_through(*rkey, address), owner.stamp_at(address));
            }
            EXPECT_FALSE(instance.unpack(owner.key_for({most.start, most.length + 1})));
            EXPECT_TRUE(
                one_mentions(take_messages(log::Level::diag), {"more than 65536 VMM chunks"}));
        }
        EXPECT_EQ(open_descriptors(), descriptors);
    });
}

TEST(VmmImport, OfOverlappingKeysSharesChunksAndEvictsNothing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey whole = owner.allocate({HandleType::vmm, 64});
        const std::array keys{owner.key_for(chunks_of(whole, 0, 4)),
                              owner.key_for(chunks_of(whole, 2, 4)),
                              owner.key_for(chunks_of(whole, 3, 2))};
        Instance instance;
        for (int round = 0; round < 3; ++round) {
            for (const PackedRkey& key : keys) {
                EXPECT_TRUE(shows_owners_bytes(instance.unpack(key), owner));
            }
        }
        EXPECT_EQ(call_count("cuMemImportFromShareableHandle"), 6);
        EXPECT_EQ(counted(Counter::cache_misses), 2);
        EXPECT_EQ(call_count("cuMemUnmap"), 0);
        EXPECT_EQ(call_count("cuMemMap"), 6);

        // A growing range takes the place of what it covers.
        for (size_t count = 6; count <= 64; ++count) {
            EXPECT_TRUE(instance.unpack(owner.key_for(chunks_of(whole, 0, count))));
        }
        EXPECT_TRUE(shows_owners_bytes(instance.unpack(whole), owner));
        EXPECT_EQ(call_count("cuMemImportFromShareableHandle"), 64);
        EXPECT_TRUE(mapped_regions_become(1));
        EXPECT_EQ(held_resources().vmm_reserved_bytes, 64 * chunk_size);
    });
}

TEST(VmmImport, OfACachedRangeCostsOneQueryForEachChunk)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const PackedRkey whole = owner.allocate({HandleType::vmm, 16});
        Instance instance;
        EXPECT_TRUE(instance.unpack(whole));
        const auto owners_queries = [&] {
            return owner.run([](Holdings&) { return call_count("cuPointerGetAttributes"); });
        };
        const uint64_t queries = owners_queries();
        const Span five_chunks{whole.bounds.start + 3 * chunk_size + 1, 4 * chunk_size};
        const RkeyHandle rkey = instance.unpack(owner.key_for(five_chunks));
        EXPECT_EQ(owners_queries() - queries, 5);
        EXPECT_EQ(call_count("cuPointerGetAttributes"), 0);
        EXPECT_EQ(counted(Counter::cache_hits), 1);
        EXPECT_EQ(rkey->check(five_chunks), Status::ok);
        EXPECT_EQ(rkey->check({five_chunks.start - 1, 1}), Status::bad_range);
    });
}

} // namespace
} // namespace ipcx::test
