#include "copy/op_queue.h"

#include "util/counters.h"

namespace ipcx::copy {
namespace {

using namespace std::chrono_literals;

// The kernel counts bytes in 32 bits.
constexpr uint64_t longest_op = uint64_t{1} << 30;

// A worker that sleeps takes longer than this to wake.
constexpr Duration shortest_sleep = 40us;

// A peer that sends a window of messages leaves less time between two.
constexpr Duration gap_between_messages = 2us;

// The progress thread's intervals. Where it is needed soon, it polls at a fraction of the time that
// the last batch has taken so far.
constexpr Duration shortest_interval = pause;
constexpr Duration longest_interval = 1ms;
constexpr int polls_per_age = 16;

// Waking the thread costs a system call, so it stays awake between transfers.
constexpr Duration linger = 100ms;

} // namespace

OpQueue::OpQueue(Contexts& contexts, ProgressThread* thread, QueueSettings settings)
    : thread_(thread), settings_(std::move(settings)),
      scheduler_(contexts, list_, settings_.forced, settings_.proxy_for),
      policy_(list_, scheduler_),
      checker_(scheduler_, lock_, settings_.forced, settings_.key_for_transfer)
{
    if (thread_ != nullptr) {
        thread_->add(*this);
    }
}

OpQueue::~OpQueue()
{
    if (thread_ != nullptr) {
        thread_->remove(*this);
    }
    armed_ = nullptr;
    policy_.hurry(Clock::now()); // Lets go of the memory of ops that were cancelled.
    scheduler_.poll(Clock::now());
}

inline void OpQueue::push(Endpoint& endpoint, Direction direction, const Iov& part,
                          const TransferChecker::Target& target, void* completion) noexcept
{
    // Addresses do not show what else touches these bytes.
    const bool stands_alone = target.is_alias || target.rkey->may_be_alias();
    for (uint64_t done = 0; done < part.local.length; done += longest_op) {
        const auto length = static_cast<uint32_t>(std::min(longest_op, part.local.length - done));
        policy_.note_op(length);
        Op& op = list_.push(*target.rkey, target.allocations);
        op.local = part.local.start + done;
        op.remote = part.remote + done;
        op.mapped = part.remote + done + target.remote_to_mapped;
        op.context = target.context;
        op.endpoint = &endpoint;
        op.completion = completion;
        op.length = length;
        op.marks.is_put = direction == Direction::put;
        op.route = target.route;
        if (stands_alone) {
            op.marks.follows_fence = true;
            list_.fence();
        }
    }
}

size_t OpQueue::post(Endpoint& endpoint, Direction direction, std::span<const Iov> parts,
                     void* completion)
{
    Lock lock(lock_, std::defer_lock);
    uint64_t ops = 0;
    try {
        if (const Status failure = endpoint.failure; failure != Status::ok) {
            throw Error(failure, "an earlier transfer has failed its endpoint");
        }
        if (targets_.size() < parts.size()) {
            targets_.resize(parts.size());
        }
        for (size_t i = 0; i < parts.size(); ++i) {
            if (parts[i].local.length != 0) {
                targets_[i] = checker_.check(parts[i]);
                ops += 1 + (parts[i].local.length - 1) / longest_op;
                parts[i].rkey->note_use();
            }
        }
        if (ops == 0) {
            return 0;
        }
        lock.lock();
        list_.ops.make_room(ops);
        list_.reports.reserve(outstanding_ + taken_early_ + ops);
    } catch (...) {
        checker_.forget(outstanding_ == 0);
        count(Counter::failed_transfers);
        throw;
    }
    for (size_t i = 0; i < parts.size(); ++i) {
        if (parts[i].local.length != 0) {
            push(endpoint, direction, parts[i], targets_[i], completion);
        }
    }
    outstanding_ += ops;
    endpoint.outstanding += ops;
    poster_ = std::this_thread::get_id();
    ++posts_;
    was_message_ = parts.size() == 1 && parts[0].rkey->was_used_once();
    policy_.submit_if_due(list_.ops.back(), was_message_);
    if (pace_.load(std::memory_order_relaxed) < pace_needed() || !has_thread_) {
        need_thread();
    }
    may_post_more_ = list_.waiting() != 0 || policy_.burst().length() > 1;
    return ops;
}

void OpQueue::fence()
{
    if (outstanding_ != 0) {
        const Lock lock(lock_);
        list_.fence();
    }
}

void OpQueue::flush(Endpoint& endpoint, void* completion, bool cancel)
{
    const Lock lock(lock_);
    if (cancel) {
        list_.cancel(endpoint);
        scheduler_.cancel_jobs(endpoint);
    }
    if (completion != nullptr) {
        list_.reports.reserve(outstanding_ + taken_early_ + 1);
        list_.add_flush(endpoint, completion, !cancel);
        ++outstanding_;
        ++endpoint.outstanding;
    }
    if (!cancel && belongs_to_last_message(completion)) {
        list_.ops.back().is_put_message = list_.ops.back().marks.is_put;
    } else {
        poster_ = {};
        advance(Clock::now(), true);
    }
    need_thread();
}

// UCP follows the put of each message with a flush, and gives both the same completion. More
// messages may be about to arrive, so such a flush does not end the burst.
bool OpQueue::belongs_to_last_message(const void* completion)
{
    return was_message_ && completion != nullptr && !list_.ops.empty() &&
           list_.ops.back().completion == completion;
}

void OpQueue::close(Endpoint& endpoint) noexcept
{
    if (endpoint.outstanding == 0) {
        return;
    }
    Lock lock(lock_);
    list_.cancel(endpoint);
    scheduler_.cancel_jobs(endpoint);
    for (const Time deadline = Clock::now() + settings_.timeout; list_.has_unreported(endpoint);) {
        if (Clock::now() >= deadline) {
            IPCX_LOG(warn, "an endpoint is closing while the GPU or a peer has yet to end its "
                           "copies; they complete once it has");
            break;
        }
        policy_.hurry(Clock::now());
        lock.unlock();
        std::this_thread::yield();
        lock.lock();
    }
    list_.reassign(endpoint, closed_);
    endpoint.outstanding = 0;
    list_.settle_failures();
    const uint64_t end = list_.reports.tail();
    lock.unlock();

    // Other endpoints' completions wait for progress. By index, since a completion may call it.
    for (uint64_t index = list_.reports.head(); index < end; ++index) {
        if (index >= list_.reports.head() && list_.reports[index].endpoint == &endpoint) {
            const Report report = std::exchange(list_.reports[index], {});
            --outstanding_;
            ++taken_early_;
            checker_.forget(outstanding_ == 0);
            if (report.completion != nullptr) {
                settings_.complete(report.completion, report.status);
            }
        }
    }
}

bool OpQueue::arm(const EventFd& event) noexcept
{
    const Time now = Clock::now();
    const bool is_posting = outstanding_ != 0 && is_still_posting(now);
    const Lock lock(lock_);
    armed_ = nullptr;
    if (is_posting && is_in_posters_way()) {
        // The caller had better wait on its descriptor, outside UCP's lock.
        reports_seen_ = deliverable_;
    } else {
        if (outstanding_ != 0) {
            advance(now, !is_posting);
            if (list_.reports.tail() != deliverable_ ||
                now - policy_.last_submission() < shortest_sleep) {
                return false;
            }
        }
        reports_seen_ = list_.reports.tail();
    }
    armed_ = &event;
    need_thread();
    return has_thread_ || outstanding_ == 0;
}

void OpQueue::disarm() noexcept
{
    const Lock lock(lock_);
    armed_ = nullptr;
}

Time OpQueue::advance_in_background() noexcept
{
    const Time now = Clock::now();
    if (!lock_.try_lock()) {
        return now + (pace_ == Pace::fast ? shortest_interval : longest_interval);
    }
    const Lock lock(lock_, std::adopt_lock);
    advance(now,
            !policy_.burst().has_ended() && background_detector_.has_paused(list_.ops.tail(), now));
    const Duration age = now - policy_.last_submission();
    pace_ = std::max(pace_needed(), age < linger ? Pace::slow : Pace::never);
    if (pace_ == Pace::never) {
        return Time::max();
    }
    const bool may_be_posting = list_.waiting() != 0 && !policy_.burst().has_ended();
    if (pace_ == Pace::slow && !may_be_posting) {
        return now + longest_interval;
    }
    return now + std::clamp(may_be_posting ? shortest_interval : age / polls_per_age,
                            shortest_interval, longest_interval);
}

void OpQueue::do_without_thread() noexcept
{
    // A thread that holds the lock may be waiting for the GPU.
    if (lock_.try_lock()) {
        const Lock lock(lock_, std::adopt_lock);
        pace_ = Pace::never;
        need_thread();
    }
}

bool OpQueue::release_local(Span local, bool give_up) noexcept
{
    const Lock lock(lock_);
    if (list_.ops.empty()) {
        return true;
    }
    policy_.hurry(Clock::now());
    for (uint64_t index = list_.ops.tail(); index-- != list_.ops.head();) {
        Op& op = list_.ops[index];
        if (op.endpoint != nullptr && op.uses(local) && scheduler_.may_submit(index)) {
            if (!give_up) {
                return false;
            }
            scheduler_.cancel_jobs(*op.endpoint);
            list_.fail(op, Error(Status::bad_range, "the program has freed its local buffer"));
        }
    }
    return true;
}

// A poster that calls progress has finished, unless it is UCP, which posts each message's transfer
// from within progress, as the message arrives.
inline bool OpQueue::is_still_posting(Time now) noexcept
{
    if (poster_ != std::this_thread::get_id()) {
        return poster_ != std::thread::id() && !pause_detector_.has_paused(posts_, now);
    }
    return was_message_ && !pause_detector_.has_paused(posts_, now, gap_between_messages);
}

unsigned OpQueue::make_progress() noexcept
{
    const Time now = Clock::now();
    const bool is_posting = is_still_posting(now);
    if (is_posting && is_in_posters_way()) {
        giving_way_since_ = std::min(giving_way_since_, now);
        if (now - giving_way_since_ < longest_wait) {
            return 0;
        }
    }
    giving_way_since_ = Time::max();
    {
        const Lock lock(lock_);
        advance(now, !is_posting);
        may_post_more_ = false;
        list_.settle_failures();
        deliverable_ = list_.reports.tail();
    }
    unsigned delivered = 0;
    while (list_.reports.head() < deliverable_) {
        const Report report = list_.reports.pop();
        if (report.endpoint == nullptr) {
            --taken_early_;
            continue;
        }
        ++delivered;
        --outstanding_;
        --report.endpoint->outstanding;
        checker_.forget(outstanding_ == 0);
        if (report.status != Status::ok && report.endpoint->failure != Status::ok) {
            settings_.on_failure(report.endpoint->failure);
        }
        if (report.completion != nullptr) {
            settings_.complete(report.completion, report.status);
        }
    }
    if (is_posting && delivered != 0) {
        pause_detector_.note_other_work(Clock::now());
    }
    return delivered;
}

void OpQueue::advance(Time now, bool ends_burst) noexcept
{
    policy_.advance(now, ends_burst);
    if (armed_ != nullptr && list_.reports.tail() != reports_seen_) {
        std::exchange(armed_, nullptr)->signal();
    }
}

void OpQueue::need_thread() noexcept
{
    if (thread_ == nullptr) {
        return;
    }
    if (const Pace pace = pace_needed(); pace > pace_ || (!has_thread_ && pace != Pace::never)) {
        pace_ = pace;
        has_thread_ = thread_->wake();
    }
    if (!has_thread_) {
        policy_.hurry(Clock::now());
        if (armed_ != nullptr && outstanding_ != 0) {
            std::exchange(armed_, nullptr)->signal();
        }
    }
}

} // namespace ipcx::copy
