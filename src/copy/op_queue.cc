// Who moves the queue on and when, and how the worker hears of it.
#include "copy/op_queue.h"

namespace ipcx::copy {
namespace {

using namespace std::chrono_literals;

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
      scheduler_(contexts, list_, settings_.forced, settings_.proxy_for)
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
    hurry(Clock::now()); // Lets go of the memory of ops that were cancelled.
    scheduler_.poll(Clock::now());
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
        hurry(Clock::now());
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
            forget_checks();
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
            if (list_.reports.tail() != deliverable_ || now - last_submission_ < shortest_sleep) {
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
    advance(now, !burst_.has_ended() && background_detector_.has_paused(list_.ops.tail(), now));
    const Duration age = now - last_submission_;
    pace_ = std::max(pace_needed(), age < linger ? Pace::slow : Pace::never);
    if (pace_ == Pace::never) {
        return Time::max();
    }
    const bool may_be_posting = list_.waiting() != 0 && !burst_.has_ended();
    if (pace_ == Pace::slow && !may_be_posting) {
        return now + longest_interval;
    }
    return now + std::clamp(may_be_posting ? shortest_interval : age / polls_per_age,
                            shortest_interval, longest_interval);
}

bool OpQueue::release_local(Span local, bool give_up) noexcept
{
    const Lock lock(lock_);
    if (list_.ops.empty()) {
        return true;
    }
    hurry(Clock::now());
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
        return poster_ != std::thread::id() && !detector_.has_paused(posts_, now);
    }
    return was_message_ && !detector_.has_paused(posts_, now, gap_between_messages);
}

unsigned OpQueue::make_progress() noexcept
{
    const Time now = Clock::now();
    const bool is_posting = is_still_posting(now);
    if (is_posting && is_in_posters_way()) {
        return 0;
    }
    {
        const Lock lock(lock_);
        advance(now, !is_posting);
        left_waiting_ = false;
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
        forget_checks();
        if (report.status != Status::ok && report.endpoint->failure != Status::ok) {
            settings_.on_failure(report.endpoint->failure);
        }
        if (report.completion != nullptr) {
            settings_.complete(report.completion, report.status);
        }
    }
    if (is_posting && delivered != 0) {
        detector_.note_other_work(Clock::now());
    }
    return delivered;
}

// After each report, since the program may now free or remap that transfer's buffers.
void OpQueue::forget_checks()
{
    run_.rkey_serial = substituted_serial_ = 0;
    substitutes_.clear();
    local_ranges_.forget_allocations();
    if (outstanding_ == 0) {
        local_ranges_.forget_chunks();
    }
}

void OpQueue::submit(Time now) noexcept
{
    if (list_.waiting() != 0 && !scheduler_.is_held_up()) {
        scheduler_.submit(now);
        last_submission_ = Clock::now();
        burst_.note_submission(last_submission_);
    }
    waiting_bytes_ = 0;
}

// Submits without waiting for more.
void OpQueue::hurry(Time now) noexcept
{
    scheduler_.poll(now);
    submit(now);
}

void OpQueue::advance(Time now, bool ends_burst) noexcept
{
    scheduler_.poll(now);
    if (ends_burst) {
        burst_.end(list_.waiting(), now);
    }
    if (list_.waiting() != 0 && burst_.has_ended() &&
        (scheduler_.is_worth_submitting() || now - last_submission_ >= pause)) {
        submit(now);
    }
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
        hurry(Clock::now());
        if (armed_ != nullptr && outstanding_ != 0) {
            std::exchange(armed_, nullptr)->signal();
        }
    }
}

} // namespace ipcx::copy
