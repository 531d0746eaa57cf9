// Declares the queue through which a UCT worker makes its puts, gets, fences and flushes. The queue
// is the main entry point of this folder; op.h defines the words that describe an op's life.
#pragma once

#include "copy/progress_thread.h"
#include "copy/submit_policy.h"
#include "copy/transfer_checker.h"
#include "util/event_fd.h"

namespace ipcx::copy {

// The options and callbacks that an OpQueue gets from the code that creates it.
struct QueueSettings {
    std::optional<Engine> forced; // The engine that the user insists on, if any.
    Duration timeout{};           // How long OpQueue::close waits for copies that are running.

    // Called once for each op and flush that has a completion. The call is made on the worker's
    // thread with no lock held, so it may use the queue.
    void (*complete)(void* completion, Status status) = nullptr;
    // Called with an endpoint's failure, once for each op or flush of a failed endpoint that
    // OpQueue::progress completes with an error. OpQueue::close does not call this function. The
    // call is made on the worker's thread with no lock held, so it may use the queue.
    std::function<void(Status)> on_failure = [](Status) {};

    // Finds the proxy for ops that the owner of the remote memory has to copy.
    ProxyFor proxy_for{};
    // Finds a substitute for a posted key that cannot serve a transfer as it is. If the function is
    // empty, each transfer succeeds or fails with its posted key.
    KeyForTransfer key_for_transfer{};
};

// Carries out one worker's transfers and calls their completions. The transfers take effect in the
// order of posting wherever a program could see the difference, and they are submitted even if the
// worker makes no further call.
//
// The queue owns the worker's ops, batches and streams. Unless a member says otherwise, only the
// worker's thread may call it, which is whichever thread is using the worker at the time.
class OpQueue {
public:
    // `thread` is null for the queue that a proxy uses internally. Such a queue advances only
    // during the proxy's calls, and the calling thread may hold the lock of a worker's queue.
    OpQueue(Contexts& contexts, ProgressThread* thread, QueueSettings settings);
    OpQueue(const OpQueue&) = delete;
    OpQueue& operator=(const OpQueue&) = delete;
    ~OpQueue();

    // Queues all of the parts, or throws and queues none. Returns the number of ops that they
    // became, each of which calls `completion`.
    size_t post(Endpoint& endpoint, Direction direction, std::span<const Iov> parts,
                void* completion);

    // Makes the worker's later ops begin only after its earlier ops have ended.
    void fence();

    // Has `completion`, unless it is null, called after the completions of the endpoint's ops so
    // far, with the endpoint's failure if it has one. With `cancel`, the endpoint's ops that have
    // not begun never will, and the completion reports no failure.
    //
    // A flush ends the current burst of posts (see burst.h), so that the waiting ops do not wait
    // for more. The exception is the flush that UCP makes after the put of a message. If the
    // function throws, it has queued nothing.
    void flush(Endpoint& endpoint, void* completion, bool cancel);

    // Cancels the endpoint's ops, and calls all of its completions before returning. Copies that
    // still run after QueueSettings::timeout are completed later, once they have ended.
    void close(Endpoint& endpoint) noexcept;

    // Whether every completion has been delivered.
    [[nodiscard]] bool is_flushed() const { return outstanding_ == 0; }

    // Advances the queue, and calls the completions that are due. Returns the number of ops and
    // flushes that it has completed.
    unsigned progress() noexcept { return outstanding_ == 0 ? 0 : make_progress(); }

    // Has `event` signalled when an op or a flush is reported, even one that is posted later.
    // Returns false if the caller should not sleep, because a report is ready now, or is expected
    // sooner than a sleep would end.
    bool arm(const EventFd& event) noexcept;
    void disarm() noexcept;

    // Advances the queue on behalf of the progress thread, and calls no completion. Returns the
    // time at which the thread should call again, unless it is woken first.
    Time advance_in_background() noexcept;

    // Tells the queue that the progress thread has stopped for good, so that no op and no armed
    // worker goes on waiting for that thread. Any thread may call this function.
    void do_without_thread() noexcept;

    // Submits the waiting ops without waiting for more, because the program is about to free
    // `local`. Returns false while an op that uses `local` may yet be given to the GPU (see
    // Scheduler::may_submit). With `give_up`, such ops fail, and the result is always true. Any
    // thread may call this function.
    bool release_local(Span local, bool give_up) noexcept;

private:
    // How often the progress thread has to advance the queue.
    enum class Pace : uint8_t { never, slow, fast };

    void push(Endpoint& endpoint, Direction direction, const Iov& part,
              const TransferChecker::Target& target, void* completion) noexcept
        IPCX_REQUIRES(lock_);
    bool is_still_posting(Time now) noexcept;
    [[nodiscard]] bool belongs_to_last_message(const void* completion) IPCX_REQUIRES(lock_);
    // Whether the posting thread is another thread, which is probably waiting for the UCP lock that
    // the caller holds. The answer means something only while `is_still_posting` is true.
    [[nodiscard]] bool is_in_posters_way() const
    {
        return may_post_more_ && poster_ != std::this_thread::get_id();
    }
    unsigned make_progress() noexcept;
    void advance(Time now, bool ends_burst) noexcept IPCX_REQUIRES(lock_);
    void need_thread() noexcept IPCX_REQUIRES(lock_);
    [[nodiscard]] Pace pace_needed() const IPCX_REQUIRES(lock_)
    {
        const bool has_news = list_.reports.tail() != reports_seen_;
        if ((armed_ != nullptr && (!list_.ops.empty() || has_news)) ||
            (list_.waiting() != 0 && policy_.burst().progress_comes_late())) {
            return Pace::fast;
        }
        return list_.ops.empty() ? Pace::never : Pace::slow;
    }

    ProgressThread* const thread_;
    const QueueSettings settings_;

    // Only the worker's thread uses the members from here to `closed_`.
    //
    // `targets_` is scratch space for `post`, with the result of checking each part.
    std::vector<TransferChecker::Target> targets_;
    // A thread that spins on `progress` reads only the members from here to `pause_detector_`, so
    // they share a cache line.
    //
    // `outstanding_` counts the ops and flushes whose report has not been delivered.
    alignas(64) uint64_t outstanding_ = 0;
    uint64_t posts_ = 0;
    // The thread that posted last, or no thread if a flush has ended the burst since.
    std::thread::id poster_;
    // True if the last post left ops waiting, or was not the first of its burst.
    bool may_post_more_ = false;
    // True if the last post was the first use of its key. That marks the transfer of a UCP message,
    // because rendezvous unpacks a key for each message.
    bool was_message_ = false;
    // When progress calls began to return at once for the posting thread's sake, or Time::max().
    Time giving_way_since_ = Time::max();
    PauseDetector pause_detector_;

    uint64_t deliverable_ = 0; // The reports before this index may be popped.
    // The number of reports that `close` has delivered out of turn, and has left blank in the list.
    uint64_t taken_early_ = 0;
    Endpoint closed_; // Takes over the unfinished ops of endpoints that were closed.

    SpinLock lock_{thread_ != nullptr ? LockRank::op_queue : LockRank::proxy_queue};
    // `lock_` guards `list_` and `scheduler_` too. They have no annotation, because the worker's
    // thread pops reports and finds contexts without the lock.
    OpList list_;
    Scheduler scheduler_;

    SubmitPolicy policy_ IPCX_GUARDED_BY(lock_);
    PauseDetector background_detector_ IPCX_GUARDED_BY(lock_);
    const EventFd* armed_ IPCX_GUARDED_BY(lock_) = nullptr;
    // Reports from this index on cause `armed_` to be signalled.
    uint64_t reports_seen_ IPCX_GUARDED_BY(lock_) = 0;
    // False if the progress thread could not be woken, so that each op is submitted as it is
    // posted.
    bool has_thread_ IPCX_GUARDED_BY(lock_) = true;
    std::atomic<Pace> pace_{Pace::never};

    TransferChecker checker_; // Only the worker's thread uses the checker.
};

} // namespace ipcx::copy
