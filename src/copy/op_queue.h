// One worker's transfers. They take effect in the order of posting wherever that can be seen, and
// leave with no further call.
#pragma once

#include "copy/burst.h"
#include "copy/progress_thread.h"
#include "copy/scheduler.h"
#include "util/event_fd.h"
#include "util/spin_lock.h"

#include <functional>

namespace ipcx::copy {

// One contiguous part of an operation.
struct Iov {
    Span local;
    uint64_t remote = 0;
    importer::UnpackedRkey* rkey = nullptr;
};

struct QueueSettings {
    std::optional<Engine> forced;
    Duration timeout{};

    // Called on the worker's thread with no lock held, so they may call the queue. The first is
    // called once for each op and flush that has a completion, the second when an endpoint fails.
    void (*complete)(void* completion, Status status) = nullptr;
    std::function<void(Status)> on_failure = [](Status) {};

    // For the ops that the memory's owner has to copy.
    Scheduler::ProxyFor proxy_for{};
    // See Importer::key_for_transfer. Without it, every key is final.
    std::function<importer::RkeyHandle(importer::UnpackedRkey&, Span remote)> key_for_transfer{};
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
    // What checking a part has found.
    struct Target {
        importer::UnpackedRkey* rkey; // The posted key, or the one that serves in its place.
        WorkerContext* context;
        uint64_t remote_to_mapped; // To be added.
        uint64_t allocations;      // Equal for two transfers between the same two.
        Route route;
        bool is_alias;
    };

    // Scattered transfers come in long runs with one key and one local allocation, and need only
    // their ranges checked. Holds, like the local ranges, while an op of the run is outstanding.
    struct LastCheck {
        uint64_t rkey_serial = 0; // A later key may lie at the address of one that has gone.
        Span local;
        uint32_t frees = 0;
        Target target{};
    };

    // How often the progress thread comes.
    enum class Pace : uint8_t { never, slow, fast };

    // op_queue_post.cc
    Target check(const Iov& part);
    importer::UnpackedRkey& substitute_for(importer::UnpackedRkey& posted, Span remote);
    Target start_run(const Iov& part, importer::UnpackedRkey& rkey);
    WorkerContext& context_for(const cuda::Context& context);
    void push(Endpoint& endpoint, Direction direction, const Iov& part, const Target& target,
              void* completion) noexcept IPCX_REQUIRES(lock_);
    void submit_if_due(const Op& last) noexcept IPCX_REQUIRES(lock_);

    // op_queue.cc
    void forget_checks();
    bool is_still_posting(Time now) noexcept;
    [[nodiscard]] bool belongs_to_last_message(const void* completion) IPCX_REQUIRES(lock_);
    // While another thread is posting: whether it waits for UCP's lock, which the caller holds.
    [[nodiscard]] bool is_in_posters_way() const
    {
        return left_waiting_ && poster_ != std::this_thread::get_id();
    }
    unsigned make_progress() noexcept;
    void submit(Time now) noexcept IPCX_REQUIRES(lock_);
    void advance(Time now, bool ends_burst) noexcept IPCX_REQUIRES(lock_);
    void hurry(Time now) noexcept IPCX_REQUIRES(lock_);
    void need_thread() noexcept IPCX_REQUIRES(lock_);
    [[nodiscard]] Pace pace_needed() const IPCX_REQUIRES(lock_)
    {
        const bool has_news = list_.reports.tail() != reports_seen_;
        if ((armed_ != nullptr && (!list_.ops.empty() || has_news)) ||
            (list_.waiting() != 0 && burst_.progress_comes_late())) {
            return Pace::fast;
        }
        return list_.ops.empty() ? Pace::never : Pace::slow;
    }

    ProgressThread* const thread_;
    const QueueSettings settings_;

    // Only the worker's thread uses these.
    LocalRanges local_ranges_;
    LastCheck run_;
    std::vector<Target> targets_;
    // The keys that have served in the place of posted ones since the last report. The last serves
    // for the key with that serial.
    std::vector<importer::RkeyHandle> substitutes_;
    uint64_t substituted_serial_ = 0;
    // A thread that spins on progress reads only these, so they share a cache line.
    alignas(64) uint64_t outstanding_ = 0; // Ops and flushes whose report is not delivered.
    uint64_t posts_ = 0;
    std::thread::id poster_;    // Of the last op, unless a flush has followed.
    bool left_waiting_ = false; // The last op did not leave in its posting call.
    bool was_message_ = false;  // The last op was the first through its key, as a message's is.
    PauseDetector detector_;

    uint64_t deliverable_ = 0; // The reports before this one may be popped.
    uint64_t taken_early_ = 0; // Reports that `close` has delivered and left blank.
    Endpoint closed_;          // Has the ops of endpoints that are gone.

    SpinLock lock_{thread_ != nullptr ? LockRank::op_queue : LockRank::proxy_queue};
    // Guarded too, but the worker's thread pops reports and finds contexts without the lock.
    OpList list_;
    Scheduler scheduler_;

    Burst burst_ IPCX_GUARDED_BY(lock_);
    PauseDetector background_detector_ IPCX_GUARDED_BY(lock_);
    uint64_t waiting_bytes_ IPCX_GUARDED_BY(lock_) = 0; // Posted since the last submission.
    Time last_submission_ IPCX_GUARDED_BY(lock_);
    const EventFd* armed_ IPCX_GUARDED_BY(lock_) = nullptr;
    uint64_t reports_seen_ IPCX_GUARDED_BY(lock_) = 0; // When it was armed.
    bool has_thread_ IPCX_GUARDED_BY(lock_) = true;
    std::atomic<Pace> pace_{Pace::never};
};

} // namespace ipcx::copy
