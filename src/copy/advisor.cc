#include "copy/advisor.h"

#include <algorithm>

namespace ipcx::copy {
namespace {

constexpr double microsecond = 1e-6;

// Less than this is noise; switching a GPU between processes takes about 150 µs.
constexpr double noticeable_delay = 40 * microsecond;

// Three late kernels in a row are believed, and two during a trial: when two processes take turns,
// the one that is trying gives way before the one that has been using the kernel.
constexpr unsigned late_weight = 2;
constexpr unsigned convinced = 5;
constexpr unsigned doubt_at_trial = 2;

constexpr double lowest_trial_price = 4;
constexpr double highest_trial_price = 64;
constexpr unsigned prompt_run_that_settles = 32;
constexpr Duration longest_memory = std::chrono::milliseconds(250);

} // namespace

Advisor::Advisor(CostModel kernel, CostModel copy_engine, bool kernel_is_best_when_prompt)
    : kernel_(kernel), copy_engine_(copy_engine),
      kernel_is_best_when_prompt_(kernel_is_best_when_prompt), trial_price_(lowest_trial_price)
{
}

Advisor Advisor::within_gpu(double bytes_per_second)
{
    return {{10 * microsecond, 0.02 * microsecond, bytes_per_second},
            {6 * microsecond, 5 * microsecond, 20e9},
            true};
}

Advisor Advisor::between_gpus()
{
    return {{12 * microsecond, 0.02 * microsecond, 20e9},
            {7 * microsecond, 3 * microsecond, 20e9},
            false};
}

bool Advisor::prefers_kernel(Load load, double blocked_for, Time now)
{
    const double delay = std::max(doubt_ >= convinced ? delay_ : 0, blocked_for);
    if (delay == 0 && kernel_is_best_when_prompt_) {
        return true;
    }
    const double extra = copy_engine_cost(load) - kernel_.of(load);
    if (extra >= delay) {
        return true;
    }
    if (delay == 0 || blocked_for != 0) {
        return false;
    }
    regret_ += std::max(extra, microsecond);
    if (regret_ < trial_price_ * delay && now - last_late_ < longest_memory) {
        return false;
    }
    trial_price_ = std::min(2 * trial_price_, highest_trial_price);
    doubt_ = doubt_at_trial;
    return true;
}

Duration Advisor::patience(Load load) const
{
    const double wait =
        kernel_.of(load) + std::max(seconds(least_patience), copy_engine_cost(load));
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(wait));
}

void Advisor::kernel_took(Load load, Timing timing, Time now)
{
    const double expected = kernel_.of(load);
    const double allowed = 2 * expected + noticeable_delay;
    // Between two GPUs the link may be slower for the kernel, with no wait at all.
    const double limit = kernel_is_best_when_prompt_
                             ? allowed
                             : std::min(allowed, std::max(2 * expected, copy_engine_cost(load)));
    if (timing.at_least > limit) {
        found_late(timing.at_least - expected, late_weight, now);
    } else if (timing.at_most <= limit) {
        doubt_ -= doubt_ != 0 ? 1 : 0;
        if (++prompt_run_ == prompt_run_that_settles) {
            trial_price_ = lowest_trial_price;
        }
    }
}

void Advisor::kernel_was_withdrawn(Duration waited, Time now)
{
    found_late(seconds(waited), convinced, now);
}

void Advisor::copy_engine_took(Load load, Timing timing)
{
    constexpr double learning_rate = 0.125;
    const double estimate = copy_engine_.of(load);
    const double seen =
        std::min(std::max(scale_, timing.at_least / estimate), timing.at_most / estimate);
    // Processes that share a GPU also share its link to the host.
    scale_ += learning_rate * (std::clamp(seen, 0.25, 16.0) - scale_);
}

void Advisor::found_late(double delay, unsigned weight, Time now)
{
    doubt_ = std::min(doubt_ + weight, convinced);
    delay_ = delay;
    last_late_ = now;
    regret_ = 0;
    prompt_run_ = 0;
}

} // namespace ipcx::copy
