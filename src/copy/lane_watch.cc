// How a lane learns that its batches have ended, are overdue, or have failed.
#include "copy/lane.h"

#include "util/counters.h"

#include <algorithm>

namespace ipcx::copy {
namespace {

// The stream is asked for errors only when its word is this late.
constexpr Duration check_interval = std::chrono::milliseconds(1);

bool has_finished(const Batch& batch)
{
    return batch.track == nullptr || batch.track->timeline.has_finished(batch.number);
}

bool is_at_the_gate(const Batch& batch)
{
    return batch.engine == Engine::kernel && batch.track != nullptr;
}

} // namespace

void Lane::collect(Time now)
{
    if (const Track* const track = batches_.front().track;
        track != nullptr && track->needs_checks()) {
        check_streams(now);
    }
    // During a withdrawal, a kernel that has ended may have copied nothing.
    for (bool first = true; !batches_.empty() && !withdrawal_; first = false) {
        if (!has_finished(batches_.front())) {
            seen_unfinished_ = now;
            return;
        }
        const Batch batch = batches_.pop();
        if (adapts_ && first && batch.track != nullptr) {
            const Timing timing{seconds(seen_unfinished_ - first_began_),
                                seconds(now - batch.issued)};
            if (batch.engine == Engine::kernel) {
                advisor_.kernel_took(batch.load, timing, now);
            } else {
                advisor_.copy_engine_took(batch.load, timing);
            }
        }
        count_finished(transfers_, batch);
        finished_ = batch.end;
        first_began_ = seen_unfinished_ = now;
        next_check_ = {};
    }
}

void Lane::check_streams(Time now)
{
    next_check_ = now + check_interval;
    const cuda::ContextScope scope(context_);
    engines_->for_each_track([](Track& track) { track.check(); });
    failed_checks_ = 0;
}

void Lane::watch(Time now)
{
    if (next_check_ == Time()) {
        next_check_ = first_began_ + check_interval;
    }
    if (now >= next_check_) {
        check_streams(now);
    }

    if (withdrawal_) {
        end_withdrawal(now);
    } else if (now - first_began_ >= Advisor::least_patience &&
               now >= withdrawal_time().value_or(Time::max())) {
        begin_withdrawal(now);
    }
}

std::optional<Time> Lane::withdrawal_time() const
{
    if (!adapts_ || withdrawal_ || batches_.empty() || !is_at_the_gate(batches_[batches_.head()])) {
        return std::nullopt;
    }
    Load waiting;
    for (uint64_t index = batches_.head(); index != batches_.tail(); ++index) {
        if (const Batch& batch = batches_[index]; is_at_the_gate(batch)) {
            waiting.moves += batch.load.moves;
            waiting.bytes += batch.load.bytes;
        }
    }
    return first_began_ + advisor_.patience(waiting);
}

void Lane::begin_withdrawal(Time now)
{
    const cuda::ContextScope scope(context_);
    if (!engines_->kernel().can_withdraw() || has_finished(batches_.front())) {
        return;
    }
    Track* side = nullptr;
    try {
        if (copy_engine_ == Engine::bounce) {
            engines_->bounce();
        }
        side = &engines_->track_for(copy_engine_);
    } catch (const Error&) {
        first_began_ = now; // With nothing to send them by, the batches are better left.
        return;
    }

    const uint32_t number = side->timeline.begin_batch();
    try {
        engines_->kernel().withdraw(side->stream);
        withdrawal_ = number;
    } catch (const Error& error) {
        // The gate may be closed now, and there is no telling on whom.
        for (uint64_t index = batches_.head(); index != batches_.tail(); ++index) {
            if (const Batch& batch = batches_[index]; is_at_the_gate(batch)) {
                fail_transfers(transfers_, batch.first, batch.end, error);
            }
        }
    }
    side->signal(number);
    advisor_.kernel_was_withdrawn(now - first_began_, now);
    if (!withdrawn_until_) {
        blocked_since_ = first_began_;
    }
    first_began_ = now;
}

void Lane::end_withdrawal(Time now)
{
    if (!engines_->existing_track(copy_engine_)->timeline.has_finished(*withdrawal_)) {
        return;
    }
    const cuda::ContextScope scope(context_);
    for (uint64_t index = batches_.head(); index != batches_.tail(); ++index) {
        Batch& batch = batches_[index];
        if (!is_at_the_gate(batch)) {
            continue;
        }
        if (!engines_->kernel().was_admitted(batch.ticket)) {
            withdrawn_until_ = batch.number;
            count(Counter::withdrawn_batches);
            issue(batch, copy_engine_, now);
        } else if (!has_finished(batch)) {
            return; // It is running, and a fence may lie between it and the rest.
        }
    }
    withdrawal_.reset();
    first_began_ = seen_unfinished_ = Clock::now();
}

void Lane::fail_everything(const Error& error) noexcept
{
    fail_transfers(transfers_, finished_, transfers_.tail(), error);
    count(Counter::failed_transfers, transfers_.tail() - finished_);
    finished_ = sent_ = transfers_.tail();
    queued_bytes_ = 0;
}

void Lane::break_down(const Error& error) noexcept
{
    broken_ = error;
    fail_everything(error);
    withdrawal_.reset();
    while (!batches_.empty()) {
        batches_.pop();
    }
    if (engines_) {
        engines_->for_each_track([](Track& track) { track.timeline.finish_all(); });
    }
}

} // namespace ipcx::copy
