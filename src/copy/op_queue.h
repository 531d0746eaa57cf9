// One worker's transfers. They take effect in the order of posting wherever that can be seen, and
// leave with no further call.
#pragma once

#include "copy/progress_thread.h"
#include "copy/submit_policy.h"
#include "copy/transfer_checker.h"
#include "util/event_fd.h"

namespace ipcx::copy {

struct QueueSettings {
    std::optional<Engine> forced;
    Duration timeout{};

    // Called on the worker's thread with no lock held, so they may call the queue. The first is
    // called once for each op and flush that has a completion, the second when an endpoint fails.
    void (*complete)(void* completion, Status status) = nullptr;
    std::function<void(Status)> on_failure = [](Status) {};

    // For the ops that the memory's owner has to copy.
    ProxyFor proxy_for{};
    // See Importer::key_for_transfer. Without it, every key is final.
    KeyForTransfer key_for_transfer{};
};

// Owns a worker's ops, batches and streams. For the worker's thread, whichever that is at the time,
// unless a member says otherwise. `post` and `flush` throw if they have queued nothing.
class OpQueue {
public:
    // A proxy's own queue has no thread. It moves on only in its user's calls, and that user may
    // hold the lock of a worker's queue.
    OpQueue(Contexts& contexts, ProgressThread* thread, QueueSettings settings);
    OpQueue(const OpQueue&) = delete;
    OpQueue& operator=(const OpQueue&) = delete;
    ~OpQueue();

    // Queues all of the parts, or throws and queues none. Returns how many ops they became.
    size_t post(Endpoint& endpoint, Direction direction, std::span<const Iov> parts,
                void* completion);

    // The worker's later ops begin once its earlier ones have ended.
    void fence();

    // The completion, if any, comes after those of the endpoint's ops so far, with its failure.
    // With `cancel`, what has not begun never will, and the completion brings no failure.
    // The waiting ops leave at once, unless this is the flush that UCP makes for a put message.
    void flush(Endpoint& endpoint, void* completion, bool cancel);

    // Cancels, and completes everything now. Copies that still run when the time limit is up are
    // completed once they have ended.
    void close(Endpoint& endpoint) noexcept;

    // Whether every completion has been delivered.
    [[nodiscard]] bool is_flushed() const { return outstanding_ == 0; }

    // Returns the number of ops and flushes that have ended.
    unsigned progress() noexcept { return outstanding_ == 0 ? 0 : make_progress(); }

    // Has `event` signalled when there is news, also of later ops. Returns false if there is news
    // now, or will be sooner than a sleep would end.
    bool arm(const EventFd& event) noexcept;
    void disarm() noexcept;

    // For the progress thread. Returns when to call it again, unless the thread is woken first.
    Time advance_in_background() noexcept;

    // From any thread, before the program frees `local`: hurries the ops that use it. Returns
    // whether all are past the point where ipcx might give them to the GPU. If `give_up`, those
    // that are not fail.
    bool release_local(Span local, bool give_up) noexcept;

private:
    // How often the progress thread comes.
    enum class Pace : uint8_t { never, slow, fast };

    void push(Endpoint& endpoint, Direction direction, const Iov& part,
              const TransferChecker::Target& target, void* completion) noexcept
        IPCX_REQUIRES(lock_);
    bool is_still_posting(Time now) noexcept;
    [[nodiscard]] bool belongs_to_last_message(const void* completion) IPCX_REQUIRES(lock_);
    // While another thread is posting: whether it waits for UCP's lock, which the caller holds.
    [[nodiscard]] bool is_in_posters_way() const
    {
        return left_waiting_ && poster_ != std::this_thread::get_id();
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

    // Only the worker's thread uses the members from here to the lock.
    std::vector<TransferChecker::Target> targets_;
    // A thread that spins on progress reads only these, so they share a cache line.
    alignas(64) uint64_t outstanding_ = 0; // Ops and flushes whose report is not delivered.
    uint64_t posts_ = 0;
    std::thread::id poster_;    // Of the last op, unless a flush has followed.
    bool left_waiting_ = false; // The last op did not leave in its posting call.
    bool was_message_ = false;  // The last op was the first through its key, as a message's is.
    PauseDetector pause_detector_;

    uint64_t deliverable_ = 0; // The reports before this one may be popped.
    uint64_t taken_early_ = 0; // Reports that `close` has delivered and left blank.
    Endpoint closed_;          // Has the ops of endpoints that are gone.

    SpinLock lock_{thread_ != nullptr ? LockRank::op_queue : LockRank::proxy_queue};
    // Guarded too, but the worker's thread pops reports and finds contexts without the lock.
    OpList list_;
    Scheduler scheduler_;

    SubmitPolicy policy_ IPCX_GUARDED_BY(lock_);
    PauseDetector background_detector_ IPCX_GUARDED_BY(lock_);
    const EventFd* armed_ IPCX_GUARDED_BY(lock_) = nullptr;
    uint64_t reports_seen_ IPCX_GUARDED_BY(lock_) = 0; // When it was armed.
    bool has_thread_ IPCX_GUARDED_BY(lock_) = true;
    std::atomic<Pace> pace_{Pace::never};

    TransferChecker checker_;
};

} // namespace ipcx::copy
