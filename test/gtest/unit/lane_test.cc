// Moments in a transfer's life that the queue's random games seldom reach.
#include "copy/alarm.h"
#include "copy/queue.h"
#include "gtest/support/kernels.h"
#include "gtest/unit/fixture.h"

#include <poll.h>

namespace ipcx::test {
namespace {

using copy::Direction;
using copy::Engine;
using simcuda::Moment;

constexpr uint32_t full_batch = copy::KernelEngine::max_moves;

// A queue with one flow, and a key for random bytes of the owner's.
class Rig {
public:
    Rig(const Owner& owner, std::optional<Engine> forced, size_t size = chunk_size)
        : key(owner.allocate({.size = size})), theirs(random_bytes(size, 1)),
          lease(instance.unpack(key)), contexts(forced, instance.sharing.timelines())
    {
        owner.write(key.bounds.start, theirs);
        contexts.load_into_all();
    }

    Rig(const Rig&) = delete;
    Rig& operator=(const Rig&) = delete;
    ~Rig() { queue.close(flow); }

    void post(Direction direction, const copy::Part& part)
    {
        queue.post(flow, direction, {&part, 1}, nullptr);
    }

    void get(Span local, size_t offset = 0)
    {
        post(Direction::get, {local, key.bounds.start + offset, lease.get()});
    }

    void put(Span local, size_t offset = 0)
    {
        post(Direction::put, {local, key.bounds.start + offset, lease.get()});
    }

    // Every other byte, so that no two become one copy. Returns what `local` is then to hold.
    Bytes get_scattered(const Buffer& local, Bytes before)
    {
        for (size_t at = 0; at < before.size(); at += 2) {
            get({local.address() + at, 1}, at);
            before[at] = theirs[at];
        }
        return before;
    }

    void progress_until(const std::function<bool()>& condition)
    {
        EXPECT_TRUE(eventually([&] { return queue.progress(), condition(); }, ample_time));
    }

    // The failure of any transfer since the last flush.
    Status flush()
    {
        flushed_.reset();
        if (flow.is_idle()) {
            return flow.take_failure();
        }
        queue.flush(flow, &flushed_);
        progress_until([&] { return flushed_.has_value(); });
        return flushed_.value();
    }

    // Until then no mapping that a batch has pinned could be closed.
    bool streams_become_idle()
    {
        return eventually([&] { return instance.sharing.timelines().unfinished().empty(); });
    }

    Instance instance;
    const Key key;
    const Bytes theirs;
    LeaseHandle lease;
    copy::Contexts contexts;
    copy::Queue queue{contexts, record, ample_time};
    copy::Flow flow;

private:
    static void record(void* completion, Status status)
    {
        *static_cast<std::optional<Status>*>(completion) = status;
    }

    std::optional<Status> flushed_;
};

Span all_of(const Buffer& buffer)
{
    return {buffer.address(), buffer.size()};
}

// As UCX's memory hooks would have it.
void free_and_report(std::optional<LegacyBuffer>& buffer)
{
    ++copy::free_count;
    buffer.reset();
}

TEST(Neighbours, InOppositeDirectionsStayTwoCopies)
{
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(2 * kib);
        Bytes expected = random_bytes(2 * kib, 2);
        local.write(expected);
        Rig rig(owner, std::nullopt);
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
        ASSERT_EQ(all_of(first).end(), second.address());
        rig.get(all_of(first));
        rig.get(all_of(second), size);
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(second.read(), std::span(rig.theirs).subspan(size, size)));

        const Key next = owner.allocate({});
        const LeaseHandle lease = rig.instance.unpack(next);
        ASSERT_EQ(rig.lease->region().view_for(primary_of(0)).address + chunk_size,
                  lease->region().view_for(primary_of(0)).address);
        rig.get({whole.address(), size}, chunk_size - size);
        rig.post(Direction::get, {{whole.address() + size, size}, next.bounds.start, lease.get()});
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(read_device(whole.address() + size, size),
                               owner.read({next.bounds.start, size})));
    });
}

TEST(LocalBuffer, IsCheckedAgainAfterAFreeThoughItsTransfersAreOutstanding)
{
    with_owner([](const Owner& owner) {
        std::optional<LegacyBuffer> local(2 * mib);
        const uint64_t address = local->address();
        Rig rig(owner, Engine::kernel);
        rig.get({address, kib});
        rig.get({address + mib, mib}); // So much leaves at once.
        EXPECT_CU_OK(cuCtxSynchronize());
        free_and_report(local);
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

// Managed memory takes another lane, so the fence holds the second transfer back.
TEST(HeldTransfer, FailsIfItsBufferIsFreedAndMovesNothingIfCancelled)
{
    with_owner([](const Owner& owner) {
        const ManagedBuffer managed(kib);
        std::optional<LegacyBuffer> local(2 * mib);
        const Bytes before = random_bytes(kib, 2);
        local->write(before);
        Rig rig(owner, Engine::kernel);
        const auto post_both = [&] {
            rig.get(all_of(managed));
            rig.queue.fence(rig.flow);
            rig.get({local->address(), kib});
            EXPECT_EQ(rig.flow.held.size(), 1);
        };
        post_both();
        rig.queue.cancel(rig.flow);
        EXPECT_EQ(rig.flush(), Status::canceled);
        EXPECT_TRUE(same_bytes(read_device(local->address(), kib), before));
        EXPECT_TRUE(rig.streams_become_idle());

        post_both();
        free_and_report(local);
        EXPECT_EQ(rig.flush(), Status::bad_range);
        EXPECT_TRUE(one_mentions(take_messages(), {"is not CUDA memory"}));
        EXPECT_CU_OK(cuCtxSynchronize());
    });
}

TEST(Flush, ReportsAFailureFromBeforeAFence)
{
    with_owner([](const Owner& owner) {
        std::optional<LegacyBuffer> doomed(2 * mib);
        const LegacyBuffer local(kib);
        Rig rig(owner, Engine::kernel);
        rig.get({doomed->address(), kib});
        rig.queue.fence(rig.flow);
        rig.get(all_of(local));
        free_and_report(doomed);
        EXPECT_EQ(rig.flush(), Status::bad_range);
        EXPECT_TRUE(one_mentions(take_messages(), {"is not CUDA memory"}));
        EXPECT_TRUE(same_bytes(local.read(), std::span(rig.theirs).first(kib)));
    });
}

TEST(Backlog, ReusesNoListThatAKernelHasYetToRead)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const Bytes before = random_bytes(size_t{2} * 40 * full_batch, 2);
        const LegacyBuffer local(before.size());
        local.write(before);
        Rig rig(owner, Engine::kernel);
        std::optional<simulator::PausedStreams> paused(std::in_place);
        const Bytes expected = rig.get_scattered(local, before);
        paused.reset();
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(local.read(), expected));
        EXPECT_EQ(counted(Counter::batches), 40) << "a backlog leaves in full batches";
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
            EXPECT_TRUE(rig.streams_become_idle());
        }
        EXPECT_TRUE(one_mentions(take_messages(), {"CUDA_ERROR_LAUNCH_FAILED"}));
    });
}

TEST(Sleeper, IsWokenByTheEndOfABatchWithNoTimer)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        Rig rig(owner, Engine::kernel);
        const copy::Alarm alarm;
        pollfd rung{alarm.descriptor(), POLLIN, 0};
        {
            const simulator::PausedStreams paused;
            rig.get(all_of(local));
            EXPECT_NE(rig.queue.prepare_sleep(copy::Alarm::ring, alarm.token()), Time::min());
            EXPECT_EQ(poll(&rung, 1, 0), 0);
        }
        EXPECT_TRUE(eventually([&] { return poll(&rung, 1, 0) == 1; }));
        EXPECT_EQ(rig.flush(), Status::ok);
    });
}

constexpr const char* store_call = "cuStreamWriteValue32";

TEST(LoneBounce, StoresNoWordUntilMoreWorkOrASleepFollows)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        Rig rig(owner, Engine::bounce);
        const auto send = [&] {
            rig.get(all_of(local));
            rig.queue.progress();
        };
        send();
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_TRUE(same_bytes(local.read(), std::span(rig.theirs).first(kib)));
        EXPECT_EQ(simulator::call_count(store_call), 0);

        std::optional<simulator::PausedStreams> paused(std::in_place);
        send();
        send();
        EXPECT_EQ(simulator::call_count(store_call), 2) << "the first would wait for the second";
        paused.reset();
        EXPECT_EQ(rig.flush(), Status::ok);

        const copy::Alarm alarm;
        paused.emplace();
        send();
        rig.queue.prepare_sleep(copy::Alarm::ring, alarm.token());
        paused.reset();
        EXPECT_TRUE(rig.streams_become_idle()) << "the sleeper would wake to no news";
        EXPECT_EQ(rig.flush(), Status::ok);
    });
}

TEST(LoneBounce, IsSeenToEndWithoutItsWorker)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const LegacyBuffer local(kib);
        Rig rig(owner, Engine::bounce);
        const memory::Timelines& timelines = rig.instance.sharing.timelines();
        std::optional<simulator::PausedStreams> paused(std::in_place);
        rig.get(all_of(local));
        rig.queue.progress();
        const auto under_way = timelines.unfinished();
        std::jthread([&] {
            EXPECT_FALSE(timelines.have_passed(under_way));
            simulator::inject({.call = "cuStreamQuery"});
            EXPECT_FALSE(timelines.have_passed(under_way)) << "a failed query is no answer";
            paused.reset();
            EXPECT_TRUE(eventually([&] { return timelines.have_passed(under_way); }));
        }).join();
        EXPECT_EQ(rig.flush(), Status::ok);
    });
}

TEST(Timeline, TakesAnIdleStreamAsProofOnlyOfWhatItWasGiven)
{
    memory::Timelines timelines;
    std::atomic<uint32_t> done = 0;
    memory::Timeline timeline(timelines, done, [] { return true; });
    const uint32_t first = timeline.begin_batch();
    EXPECT_FALSE(timeline.has_passed(first));
    timeline.set_unreported(first);
    EXPECT_TRUE(timeline.has_passed(first));
    EXPECT_FALSE(timeline.has_passed(timeline.begin_batch()));
}

// The call that closes the gate.
constexpr const char* withdrawal = "cuMemcpy2DAsync";

// Nothing is withdrawn from a stream that has never run.
void warm_up(Rig& rig, const Buffer& local)
{
    rig.get({local.address(), 1});
    EXPECT_EQ(rig.flush(), Status::ok);
}

TEST(Withdrawal, LeavesARunningBatchAloneAndKeepsTheFenceBehindIt)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        constexpr size_t size = copy::least_bulk - kib;
        const LegacyBuffer local(size);
        Rig rig(owner, std::nullopt, size);
        warm_up(rig, local);
        local.write(Bytes(size));
        Bytes expected = rig.theirs;
        std::copy_n(&rig.theirs[kib], kib, expected.begin());
        const uint64_t withdrawn = counted(Counter::withdrawn_batches);

        std::optional<simulator::PausedStreams> paused(std::in_place);
        const simulator::ScopedHook begin(withdrawal, Moment::before, [&](const char*) {
            paused.reset();
            // simcuda runs the last block first. Sleeping here would let the kernel end.
            const Time deadline = Clock::now() + ample_time;
            while (read_device(local.address() + size - kib, kib) == Bytes(kib) &&
                   Clock::now() < deadline) {
                std::this_thread::yield();
            }
        });
        rig.get(all_of(local));
        rig.queue.fence(rig.flow);
        rig.get({local.address(), kib}, kib);
        for (const Time deadline = Clock::now() + ample_time;
             !rig.queue.is_flushed() && Clock::now() < deadline;) {
            rig.queue.progress();
        }
        EXPECT_EQ(rig.flush(), Status::ok);
        EXPECT_CU_OK(cuCtxSynchronize());
        EXPECT_TRUE(same_bytes(local.read(), expected));
        EXPECT_LE(counted(Counter::withdrawn_batches) - withdrawn, 1) << "the first was sent twice";
    });
}

TEST(Withdrawal, LetsNoBatchSlipPastTheClosingGate)
{
    SKIP_UNLESS_SIMCUDA();
    with_owner([](const Owner& owner) {
        const Bytes before = random_bytes(size_t{2} * full_batch, 2);
        const LegacyBuffer first(kib);
        const LegacyBuffer second(before.size());
        second.write(before);
        WaitingKernel kernel;
        Rig rig(owner, std::nullopt);
        warm_up(rig, first);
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

} // namespace
} // namespace ipcx::test
