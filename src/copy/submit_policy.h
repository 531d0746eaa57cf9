// Decides when a worker's waiting ops are submitted to the GPU or to a proxy.
#pragma once

#include "copy/burst.h"
#include "copy/scheduler.h"

namespace ipcx::copy {

// Weighs submitting ops at once, which is best for latency, against waiting for more ops to share
// their launch. The policy calls the Scheduler when the time has come. It is used under its queue's
// lock, and never throws.
class SubmitPolicy {
public:
    SubmitPolicy(const OpList& list, Scheduler& scheduler) : list_(list), scheduler_(scheduler) {}

    // Counts an op of `length` bytes. The queue calls this function before it pushes the op.
    void note_op(uint32_t length)
    {
        if (list_.waiting() == 0) {
            burst_.begin_waiting(Clock::now());
        }
        burst_.add();
        waiting_bytes_ += length;
    }

    // Submits the waiting ops if they should not wait for more. The queue calls this function at
    // the end of each post, with the last op and with whether the post was a message's transfer.
    void submit_if_due(const Op& last, bool was_message) noexcept;

    // Polls the scheduler, and submits the waiting ops if their burst has ended and they are worth
    // a launch or have waited long enough. `ends_burst` says that the program has stopped posting.
    void advance(Time now, bool ends_burst) noexcept
    {
        scheduler_.poll(now);
        if (ends_burst) {
            burst_.end(list_.waiting(), now);
        }
        if (list_.waiting() != 0 && burst_.has_ended() &&
            (scheduler_.is_worth_submitting() || now - last_submission_ >= pause)) {
            submit(now);
        }
    }

    // Polls the scheduler, and submits the waiting ops without waiting for more.
    void hurry(Time now) noexcept;

    [[nodiscard]] const Burst& burst() const { return burst_; }
    [[nodiscard]] Time last_submission() const { return last_submission_; }

private:
    // The waiting ops are submitted once there are this many and the last is the transfer of a UCP
    // message. Each message gives its sender work to do, which can then begin while the worker goes
    // on posting.
    static constexpr uint64_t enough_messages = 32;

    // If the worker has no unfinished batch, the waiting ops are submitted once they have this many
    // bytes, so that the GPU copies while the rest is posted. Each launch delays the posting
    // thread, so such batches at least double in size within a burst.
    static constexpr uint64_t enough_bytes_when_idle = uint64_t{1} << 20;

    void submit(Time now) noexcept;

    const OpList& list_;
    Scheduler& scheduler_;
    Burst burst_;
    uint64_t waiting_bytes_ = 0; // The bytes that were posted since the last submission.
    Time last_submission_;
};

inline void SubmitPolicy::submit_if_due(const Op& last, bool was_message) noexcept
{
    const uint64_t enough_ops = was_message ? enough_messages : max_batch_ops;
    const uint64_t enough_bytes = scheduler_.has_batches() || 2 * list_.waiting() < burst_.length()
                                      ? enough_batch_bytes
                                      : enough_bytes_when_idle;
    // A kernel may be waiting for a flag's effect. If the program's next driver call waits for that
    // kernel, as a free or a lazy load does, no thread can submit anything until the kernel ends.
    const bool is_programs_flag = last.is_flag() && last.rkey->packed().is_for_a_message == 0;
    // An op on Path::driver gains nothing by waiting, since each such copy is a call of its own.
    if (is_programs_flag || last.route.path == Path::driver || list_.waiting() >= enough_ops ||
        waiting_bytes_ >= enough_bytes || burst_.is_urgent()) {
        hurry(Clock::now());
    } else if (burst_.is_as_long_as_the_last() && (was_message || burst_.length() == 1)) {
        const Time now = list_.waiting() == 1 ? burst_.since() : Clock::now();
        scheduler_.poll(now);
        if (scheduler_.is_worth_submitting() || now - last_submission_ >= pause) {
            submit(now);
        }
    }
}

} // namespace ipcx::copy
