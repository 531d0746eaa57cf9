#include "copy/submit_policy.h"

namespace ipcx::copy {

void SubmitPolicy::hurry(Time now) noexcept
{
    scheduler_.poll(now);
    submit(now);
}

void SubmitPolicy::submit(Time now) noexcept
{
    if (list_.waiting() != 0 && !scheduler_.is_held_up()) {
        scheduler_.submit(now);
        last_submission_ = Clock::now();
        burst_.note_submission(last_submission_);
    }
    waiting_bytes_ = 0;
}

} // namespace ipcx::copy
