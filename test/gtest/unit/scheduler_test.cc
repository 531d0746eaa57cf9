// Moments in a transfer's life that the queue's random games seldom reach.
#include "gtest/support/kernels.h"
#include "gtest/unit/fixture.h"

#include <poll.h>

namespace ipcx::test {
namespace {

using copy::Direction;
using copy::Engine;
using simcuda::Moment;

constexpr uint32_t full_batch = copy::max_batch_ops;

using Outcome = std::optional<Status>;

// A queue with one endpoint, and a key for random bytes of the owner's.
class Rig {
public:
    Rig(const Owner& owner, std::optional<Engine> forced, size_t size = chunk_size,
        Duration timeout = ample_time)
        : key(owner.allocate({.size = size})), theirs(random_bytes(size, 1)),
          rkey(instance.unpack(key)), copier({forced, timeout, record})
    {
        owner.write(key.bounds.start, theirs);
    }

    Rig(const Rig&) = delete;
    Rig& operator=(const Rig&) = delete;
    ~Rig()
    {
        paused.reset();
        queue.close(endpoint);
        queue.close(blocker_);
    }

    copy::Iov iov(Span local, size_t offset = 0) const
    {
        return {local, key.bounds.start + offset, rkey.get()};
    }

    void post(Direction direction, const copy::Iov& part, Outcome* outcome = nullptr)
    {
        queue.post(endpoint, direction, {&part, 1}, outcome);
    }

    void get(Span local, size_t offset = 0) { post(Direction::get, iov(local, offset)); }
    void put(Span local, size_t offset = 0) { post(Direction::put, iov(local, offset)); }

    // Every other piece, so that no two become one copy. Returns what `local` is then to hold.
    Bytes get_scattered(const Buffer& local, Bytes before)
    {
        for (size_t at = 0; at < before.size(); at += 2 * piece) {
            get({local.address() + at, piece}, at);
            std::copy_n(&theirs[at], piece, &before[at]);
        }
        return before;
    }

    // Until `paused` ends, what is posted for the kernel waits in the queue, behind a driver copy.
    void hold_up()
    {
        const copy::Iov part = iov({managed_.emplace(kib).address(), kib}, theirs.size() - kib);
        paused.emplace();
        queue.post(blocker_, Direction::get, {&part, 1}, nullptr);
        queue.fence();
    }

    void progress_until(const std::function<bool()>& condition)
    {
        EXPECT_TRUE(eventually([&] { return queue.progress(), condition(); }, ample_time));
    }

    // Calls progress without a pause until the condition holds, for at most `ample_time`.
    void spin_until(const std::function<bool()>& condition)
    {
        for (const Time deadline = Clock::now() + ample_time;
             !condition() && Clock::now() < deadline;) {
            queue.progress();
        }
    }

    Status flush(copy::Endpoint& flushed)
    {
        paused.reset();
        Outcome outcome;
        queue.flush(flushed, &outcome, false);
        progress_until([&] { return outcome.has_value(); });
        return outcome.value();
    }
    Status flush() { return flush(endpoint); }

    // As UCX's memory hooks would have it.
    void free_and_report(std::optional<LegacyBuffer>& buffer)
    {
        ++copy::free_count;
        copier.thread.before_free({buffer->address(), buffer->size()});
        buffer.reset();
    }

    static constexpr size_t piece = copy::longest_flag + 1;

    Instance instance;
    const PackedRkey key;
    const Bytes theirs;
    RkeyHandle rkey;
    Copier copier;
    copy::OpQueue& queue = copier.queue;
    copy::Endpoint endpoint;
    std::optional<simulator::PausedStreams> paused;

private:
    static void record(void* completion, Status status)
    {
        *static_cast<Outcome*>(completion) = status;
    }

    copy::Endpoint blocker_;
    std::optional<ManagedBuffer> managed_;
};

Span all_of(const Buffer& buffer)
{
    return {buffer.address(), buffer.size()};
}

TEST(Neighbours, InOppositeDirectionsStayTwoCopies)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(2 * kib);
        Bytes expected = random_bytes(2 * kib, 2);
        local.write(expected);
        Rig rig(owner, Engine::kernel);
        rig.hold_up();
        rig.put({local.address(), kib});
        rig.get({local.address() + kib, kib}, kib);
        EXPECT_EQ(rig.flush(), Status::ok);
        std::copy_n(&rig.theirs[kib], kib, &expected[kib]);
        EXPECT_TRUE(same_bytes(local.read(), expected));
        EXPECT_TRUE(same_bytes(owner.read({rig.key.bounds.start, 2 * kib}), expected));
    });
}

TEST(Neighbours, InTwoAllocationsOfEitherSideStayTwoCopies)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        constexpr size_t size = 64 * kib;
        const LegacyBuffer first(size);
        const LegacyBuffer second(size);
        const LegacyBuffer whole(2 * size);
        Rig rig(owner, Engine::driver);
        const std::array keys{owner.allocate({}), owner.allocate({})};
        const std::array rkeys{rig.instance.unpack(keys[0]), rig.instance.unpack(keys[1])};
        ASSERT_EQ(rkeys[0]->region().mapping_for(primary_of(0)).address + chunk_size,
                  rkeys[1]->region().mapping_for(primary_of(0)).address);
        ASSERT_EQ(all_of(first).end(), second.address());
        const std::array here{rig.iov(all_of(first)), rig.iov(all_of(second), size)};
        rig.queue.post(rig.endpoint, Direction::get, here, nullptr);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(second.read(), std::span(rig.theirs).subspan(size, size)));

        const std::array there{
            copy::Iov{{whole.address(), size}, keys[0].bounds.end() - size, rkeys[0].get()},
            copy::Iov{{whole.address() + size, size}, keys[1].bounds.start, rkeys[1].get()}};
        rig.queue.post(rig.endpoint, Direction::get, there, nullptr);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(read_device(whole.address() + size, size),
                               owner.read({keys[1].bounds.start, size})));
    });
}

TEST(Neighbours, OfOneAllocationBecomeOneCopy)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(64 * kib);
        Rig rig(owner, Engine::driver);
        std::vector<copy::Iov> parts;
        for (size_t at = 0; at < local.size(); at += kib) {
            parts.push_back(rig.iov({local.address() + at, kib}, at));
        }
        rig.queue.post(rig.endpoint, Direction::get, parts, nullptr);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_EQ(simulator::call_count("cuMemcpyAsync"), 1);
        EXPECT_TRUE(same_bytes(local.read(), std::span(rig.theirs).first(local.size())));
    });
}

TEST(LocalBuffer, IsCheckedAgainAfterAFreeThoughItsTransfersAreOutstanding)
{
    with_owner([](const Owner& owner) {
        std::optional<LegacyBuffer> local(2 * mib);
        const uint64_t address = local->address();
        Rig rig(owner, Engine::kernel);
        rig.get({address, kib});
        rig.free_and_report(local);
        EXPECT_THROW(rig.get({address, kib}), Error);
        EXPECT_EQ(rig.flush(), Status::ok);
    });
}

TEST(LocalBuffer, WithOneReadOnlyChunkIsLeftToTheDriver)
{
    with_owner([](const Owner& owner) {
        const VmmBuffer local({chunk_size, chunk_size});
        const uint64_t border = local.address() + chunk_size;
        const CUmemAccessDesc reading = device_access(0, CU_MEM_ACCESS_FLAGS_PROT_READ);
        ASSERT_CU_OK(cuMemSetAccess(border, chunk_size, &reading, 1));
        Rig rig(owner, Engine::kernel);
        rig.put({border - kib, 2 * kib});
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_EQ(counted(Counter::driver_transfers), 1);
    });
}

TEST(LocalBuffer, FreedWhileItsTransferWaitsIsCopiedFirstOrFailsAtTheTimeLimit)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        std::optional<LegacyBuffer> local(2 * mib);
        const Bytes bytes = random_bytes(kib, 2);
        local->write(bytes);
        Rig rig(owner, Engine::kernel);
        rig.copier.thread.remove(rig.queue); // Or it might be the one to submit.
        rig.hold_up();
        rig.put({local->address(), kib});
        EXPECT_FALSE(rig.queue.release_local(all_of(*local), false));
        rig.paused.reset();
        EXPECT_TRUE(eventually([&] { return rig.queue.release_local(all_of(*local), false); }));
        local.reset();
        EXPECT_TRUE(same_bytes(owner.read({rig.key.bounds.start, kib}), bytes));
        EXPECT_EQ(rig.flush(), Status::ok);

        local.emplace(2 * mib);
        rig.hold_up();
        rig.put({local->address(), kib});
        EXPECT_TRUE(rig.queue.release_local(all_of(*local), true));
        rig.paused.reset();
        local.reset();
        EXPECT_EQ(rig.flush(), Status::bad_range);
        EXPECT_TRUE(one_mentions(take_messages(), {"has freed its local buffer"}));
        EXPECT_CU_OK(cuCtxSynchronize());
    });
}

TEST(Cancel, MovesNothingThatWaitsAndLeavesTheEndpointUsable)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        const Bytes before = random_bytes(kib, 2);
        local.write(before);
        Rig rig(owner, Engine::kernel);
        rig.hold_up();
        Outcome got;
        Outcome flushed;
        Outcome cancelled;
        rig.post(Direction::get, rig.iov(all_of(local)), &got);
        rig.queue.flush(rig.endpoint, &flushed, false);
        rig.queue.flush(rig.endpoint, &cancelled, true);
        rig.queue.progress();
        EXPECT_EQ(got, Status::canceled);
        EXPECT_EQ(flushed, Status::canceled);
        EXPECT_EQ(cancelled, Status::ok);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_TRUE(same_bytes(local.read(), before));

        rig.get(all_of(local));
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(local.read(), std::span(rig.theirs).first(kib)));
    });
}

TEST(Close, CompletesNoCopyThatStillRunsAtTheTimeLimit)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        Rig rig(owner, Engine::driver, chunk_size, 1ms);
        Outcome got;
        rig.paused.emplace();
        {
            copy::Endpoint closing;
            const copy::Iov part = rig.iov(all_of(local));
            rig.queue.post(closing, Direction::get, {&part, 1}, &got);
            rig.queue.close(closing);
        }
        EXPECT_TRUE(one_mentions(take_messages(), {"has yet to end its copies"}));
        rig.queue.progress();
        EXPECT_FALSE(got) << "the program would reuse a buffer that is about to be written";
        rig.paused.reset();
        rig.progress_until([&] { return got.has_value(); });
        EXPECT_EQ(got, Status::canceled);
        EXPECT_TRUE(rig.queue.is_flushed());
    });
}

TEST(Failure, TakesAlongWhatIsOrderedBehindItAndNothingElse)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(4 * kib);
        Bytes expected = random_bytes(local.size(), 2);
        local.write(expected);
        const auto slot = [&](size_t index) { return Span{local.address() + index * kib, kib}; };
        Rig rig(owner, Engine::kernel);
        const PackedRkey doomed_key = owner.allocate({});
        const RkeyHandle doomed = rig.instance.unpack(doomed_key);
        copy::Endpoint forwarder;
        copy::Endpoint bystander;
        const auto post = [&](copy::Endpoint& endpoint, Direction direction, copy::Iov part) {
            rig.queue.post(endpoint, direction, {&part, 1}, nullptr);
        };

        rig.hold_up();
        rig.post(Direction::get, {slot(0), doomed_key.bounds.start, doomed.get()});
        rig.put({slot(1).start, 4});
        post(forwarder, Direction::put, rig.iov(slot(0), kib));
        post(bystander, Direction::get, rig.iov(slot(2), 2 * kib));
        doomed->fail_with(Status::freed);
        EXPECT_EQ(rig.flush(), Status::freed);
        EXPECT_EQ(rig.flush(forwarder), Status::behind_failure);
        EXPECT_EQ(rig.flush(bystander), Status::ok);
        EXPECT_TRUE(same_bytes(owner.read(rig.key.bounds), rig.theirs));
        const Lines messages = take_messages();
        EXPECT_TRUE(one_mentions(messages, {"withdrawn the key"}));
        EXPECT_TRUE(one_mentions(messages, {"an earlier one that has failed"}));

        EXPECT_THROW(rig.get(slot(3)), Error);
        EXPECT_EQ(rig.flush(), Status::freed) << "the endpoint has failed for good";
        // Having heard of the failure, the program fetches the bytes elsewhere.
        post(bystander, Direction::get, rig.iov(slot(0)));
        EXPECT_EQ(rig.flush(bystander), Status::ok);
        std::copy_n(rig.theirs.begin(), kib, expected.begin());
        std::copy_n(&rig.theirs[2 * kib], kib, &expected[2 * kib]);
        EXPECT_TRUE(same_bytes(local.read(), expected));
    });
}

TEST(Batches, HoldIndependentAndIdenticalTransfersAndShortOrderedOnes)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(mib);
        Rig rig(owner, Engine::kernel);
        const auto launches_for = [&](size_t count, const std::function<void(size_t)>& post) {
            rig.hold_up();
            const uint64_t launches = simulator::call_count("cuLaunchKernel");
            const uint64_t transfers = counted(Counter::kernel_transfers);
            for (size_t index = 0; index < count; ++index) {
                post(index);
            }
            EXPECT_EQ(rig.flush(), Status::ok);
            EXPECT_EQ(counted(Counter::kernel_transfers) - transfers, count);
            return simulator::call_count("cuLaunchKernel") - launches;
        };
        const Span block{local.address(), 100};
        const Span large{local.address(), 32 * kib};
        EXPECT_EQ(launches_for(1000, [&](size_t i) { rig.put(block, i * 37 % 1000 * 100); }), 1);
        EXPECT_EQ(launches_for(100, [&](size_t) { rig.put(large); }), 1);
        EXPECT_EQ(launches_for(32, [&](size_t i) { rig.put({block.start, 8}, 16 * i); }), 1);
        EXPECT_EQ(launches_for(32, [&](size_t i) { rig.put(block, 128 * i), rig.queue.fence(); }),
                  1);
        EXPECT_EQ(launches_for(5, [&](size_t i) { rig.put(large, i); }), 5);
    });
}

TEST(Backlog, ReusesNoListThatAKernelHasYetToRead)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        constexpr size_t batches = 40;
        const Bytes before = random_bytes(2 * Rig::piece * batches * full_batch, 2);
        const LegacyBuffer local(before.size());
        local.write(before);
        Rig rig(owner, Engine::kernel, before.size() + kib);
        rig.hold_up();
        const Bytes expected = rig.get_scattered(local, before);
        // The driver's copy ends, and then the kernels wait.
        rig.copier.thread.remove(rig.queue);
        rig.paused.reset();
        EXPECT_CU_OK(cuCtxSynchronize());
        rig.paused.emplace();
        rig.queue.progress();
        EXPECT_EQ(simulator::call_count("cuLaunchKernel"), copy::KernelEngine::list_count);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(local.read(), expected));
        EXPECT_EQ(simulator::call_count("cuLaunchKernel"), batches) << "they leave full";
    });
}

TEST(Streams, AreGivenUpForAFaultAndNotForOneFailedQuery)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        CUdeviceptr local = 0; // Nothing can be freed after the fault.
        ASSERT_CU_OK(cuMemAlloc(&local, kib));
        {
            Rig rig(owner, Engine::kernel);
            {
                const simulator::PausedStreams paused;
                simulator::inject({.call = "cuStreamQuery"});
                rig.get({local, kib});
                rig.progress_until([] { return simulator::fired_faults().count != 0; });
            }
            EXPECT_EQ(rig.flush(), Status::ok);

            simulator::fail_work();
            rig.get({local, kib});
            EXPECT_EQ(rig.flush(), Status::driver_error);
        }
        EXPECT_TRUE(one_mentions(take_messages(), {"CUDA_ERROR_LAUNCH_FAILED"}));
    });
}

TEST(Sleeper, IsWokenByTheEndOfABatchAndNotBefore)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        for (const Engine engine : {Engine::kernel, Engine::driver, Engine::bounce}) {
            const EventFd event;
            Rig rig(owner, engine);
            pollfd signalled{event.descriptor(), POLLIN, 0};
            rig.paused.emplace();
            rig.get(all_of(local));
            EXPECT_TRUE(eventually([&] { return rig.queue.arm(event); }));
            EXPECT_EQ(poll(&signalled, 1, 0), 0);
            rig.paused.reset();
            EXPECT_TRUE(eventually([&] { return poll(&signalled, 1, 0) == 1; }));
            EXPECT_FALSE(rig.queue.arm(event)) << "it would sleep on a completion";
            EXPECT_EQ(rig.queue.progress(), 1);
        }
    });
}

// NIXL's progress thread would otherwise keep taking UCP's lock from the poster.
TEST(Sleeper, MaySleepWhileAnotherThreadPostsAndIsWokenWhenThatHasEnded)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        const EventFd event;
        Rig rig(owner, Engine::kernel);
        rig.hold_up();
        rig.get(all_of(local));
        std::jthread([&] { EXPECT_TRUE(rig.queue.arm(event)); }).join();
        pollfd signalled{event.descriptor(), POLLIN, 0};
        EXPECT_EQ(poll(&signalled, 1, 0), 0);
        rig.paused.reset();
        EXPECT_TRUE(eventually([&] { return poll(&signalled, 1, 0) == 1; }));
        EXPECT_EQ(rig.flush(), Status::ok);
    });
}

TEST(LoneBounce, StoresNoWordUntilMoreWorkFollows)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        constexpr const char* store_call = "cuStreamWriteValue32";
        const LegacyBuffer local(kib);
        Rig rig(owner, Engine::bounce);
        rig.get(all_of(local));
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(local.read(), std::span(rig.theirs).first(kib)));
        EXPECT_EQ(simulator::call_count(store_call), 0);

        rig.paused.emplace();
        rig.get(all_of(local));
        rig.queue.progress();
        rig.get(all_of(local));
        rig.progress_until([] { return simulator::call_count(store_call) == 2; });
        EXPECT_EQ(rig.flush(), Status::ok);
    });
}

// The call that writes the cancel word.
constexpr const char* withdrawal = "cuMemcpy2DAsync";

TEST(Withdrawal, LeavesARunningBatchAloneAndKeepsTheOrderBehindIt)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        constexpr size_t size = copy::least_bulk - kib;
        const LegacyBuffer local(size);
        Rig rig(owner, std::nullopt, size);
        local.write(Bytes(size));
        Bytes expected = rig.theirs;
        std::copy_n(&rig.theirs[kib], kib, expected.begin());
        const uint64_t withdrawn = counted(Counter::withdrawn_batches);

        rig.copier.thread.remove(rig.queue); // The hook is for this thread.
        rig.paused.emplace();
        const simulator::ScopedHook begin(withdrawal, Moment::before, [&](const char*) {
            rig.paused.reset();
            // simcuda runs the last block first. Sleeping here would let the kernel end.
            const Time deadline = Clock::now() + ample_time;
            while (read_device(local.address() + size - kib, kib) == Bytes(kib) &&
                   Clock::now() < deadline) {
                std::this_thread::yield();
            }
        });
        rig.get(all_of(local));
        rig.get({local.address(), kib}, kib);
        rig.spin_until([&] { return rig.queue.is_flushed(); });
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_TRUE(same_bytes(local.read(), expected));
        EXPECT_LE(counted(Counter::withdrawn_batches) - withdrawn, 1) << "the first was sent twice";
    });
}

TEST(Withdrawal, LetsNoBatchSlipPastTheCancelWord)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const Bytes before = random_bytes(2 * Rig::piece * full_batch, 2);
        const LegacyBuffer first(kib);
        const LegacyBuffer second(before.size());
        second.write(before);
        WaitingKernel kernel;
        Rig rig(owner, std::nullopt);
        kernel.start({ample_time, true});
        const uint64_t calls = simulator::call_count(withdrawal);
        rig.get(all_of(first));
        rig.progress_until([&] { return simulator::call_count(withdrawal) != calls; });
        // So many copies are worth a wait for the kernel.
        const Bytes expected = rig.get_scattered(second, before);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(second.read(), expected));

        second.write(before);
        EXPECT_TRUE(kernel.finish());
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_TRUE(same_bytes(second.read(), before)) << "a batch wrote after its completion";
    });
}

TEST(Withdrawal, ThatCannotReadTheCancelWordEndsInAnErrorOnceTheKernelHas)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        Rig rig(owner, std::nullopt);
        simulator::inject({.call = "cuMemcpyDtoHAsync", .always = true});
        rig.paused.emplace();
        Outcome got;
        rig.post(Direction::get, rig.iov(all_of(local)), &got);
        rig.progress_until([&] { return rig.endpoint.failure != Status::ok; });
        EXPECT_FALSE(got);
        EXPECT_EQ(rig.flush(), Status::driver_error);
        EXPECT_TRUE(one_mentions(take_messages(), {"cuMemcpyDtoHAsync"}));
    });
}

// After a fault in the context, the driver refuses each withdrawal. ipcx retries a withdrawal more
// often than it queries the stream for errors, so a retry must not postpone the next query.
void expect_that_a_fault_is_seen_soon(const Owner& owner)
{
    CUdeviceptr local = 0; // Nothing can be freed after the fault.
    ASSERT_CU_OK(cuMemAlloc(&local, kib));
    {
        Rig rig(owner, std::nullopt);
        const auto has_failed = [&] { return rig.endpoint.failure != Status::ok; };
        const auto tries = [] { return simulator::call_count(withdrawal); };
        // A pause of a millisecond between two progress calls would let a query through. So the
        // test spins, and keeps the progress thread from interrupting it.
        rig.copier.thread.remove(rig.queue);
        simulator::inject({.call = withdrawal, .always = true});
        simulator::fail_work();
        rig.get({local, kib});
        rig.spin_until([&] { return tries() > 0 || has_failed(); });
        // The fault happens only when simcuda's stream gets a core, so the count starts there.
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
        const auto tries_before_fault = tries();
        rig.spin_until(has_failed);
        EXPECT_EQ(rig.endpoint.failure, Status::driver_error);
        // ipcx believes the third failed query, and at most three tries fit before each query.
        EXPECT_LE(tries() - tries_before_fault, 9);
        EXPECT_EQ(rig.flush(), Status::driver_error);
    }
    EXPECT_TRUE(one_mentions(take_messages(), {"CUDA_ERROR_LAUNCH_FAILED"}));
}

TEST(Withdrawal, ThatKeepsFailingDoesNotHideAFault)
{
    SKIP_UNLESS_SIMCUDA();
    // A round in which the operating system interrupts the spinning thread shows nothing.
    for (int round = 0; round < 5; ++round) {
        with_owner(expect_that_a_fault_is_seen_soon);
    }
}

// With UCX_MEM_CUDA_HOOK_MODE=reloc, the hooks see some libraries' calls and miss those of others.
TEST(Post, RemembersNoChunkWhereAnUnmapMayGoUnseen)
{
    with_owner([](const Owner&) {
        const Instance instance; // It loads the driver.
        VmmBuffer buffer({2 * mib});
        const Span span{buffer.address(), kib};
        copy::LocalRanges ranges;
        ++copy::free_count;
        EXPECT_NE(ranges.find(span).reservation, 0);
        ranges.forget_allocations();
        buffer.unmap_chunk(0);
        EXPECT_THROW(ranges.find(span), Error);
    });
}

TEST(Post, SurvivesEachHostAllocationFailing)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        for (unsigned nth = 1; nth == 1 || FailingAllocation::has_fired(); ++nth) {
            SCOPED_TRACE(nth);
            local.write(Bytes(kib));
            Rig rig(owner, std::nullopt);
            bool was_accepted = true;
            try {
                const FailingAllocation failing(nth);
                rig.get(all_of(local));
            } catch (const std::bad_alloc&) {
                was_accepted = false;
            }
            EXPECT_EQ(rig.flush(), Status::ok);
            EXPECT_EQ(local.read() == Bytes(rig.theirs.begin(), rig.theirs.begin() + kib),
                      was_accepted);
        }
    });
}

} // namespace
} // namespace ipcx::test
