#include "copy/engine_selector.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ipcx::copy {
namespace {

constexpr double microsecond = 1e-6;

// Less than this is noise; switching a GPU between processes takes about 150 µs.
constexpr double noticeable_delay = 40 * microsecond;

// Three late kernels in a row are believed, and two during a trial: when two processes take turns,
// the one that is trying gives way before the one that has been using the kernel.
constexpr unsigned late_weight = 2;
constexpr unsigned convinced = 5;
constexpr unsigned late_count_at_trial = 2;

constexpr double lowest_trial_price = 4;
constexpr double highest_trial_price = 64;
constexpr unsigned prompt_run_that_settles = 32;
constexpr Duration longest_memory = std::chrono::milliseconds(250);

// A kernel that waits for the transfer must not wait long, however crowded the GPU is.
constexpr double longest_wait_for_others = 0.1;

// What one looping block moves. Two fill an H100's PCIe link, and with more, stores to the host
// slow the program's kernels. An H100's NVLink gets 15, which is about as many threads as NCCL's 32
// channels have.
constexpr double block_bytes_per_second = 25e9;
constexpr double fewest_link_blocks = 2;
constexpr double most_link_blocks = 32;

// While the kernel waits for a link, it keeps SMs from the program. So that time counts half again.
constexpr double programs_loss = 0.5;

} // namespace

EngineSelector::EngineSelector(CostModel kernel, CostModel copy_engine, uint32_t link_blocks)
    : kernel_(kernel), copy_engine_(copy_engine), link_blocks_(link_blocks),
      trial_price_(lowest_trial_price)
{
}

EngineSelector EngineSelector::within_gpu(double bytes_per_second)
{
    return {{10 * microsecond, 0.02 * microsecond, bytes_per_second},
            {6 * microsecond, 5 * microsecond, 20e9},
            0};
}

EngineSelector EngineSelector::over(cuda::Link link)
{
    const double blocks = std::clamp(std::round(link.bytes_per_second / block_bytes_per_second),
                                     fewest_link_blocks, most_link_blocks);
    EngineSelector selector({12 * microsecond, 0.02 * microsecond, link.bytes_per_second},
                            {7 * microsecond, 3 * microsecond, link.bytes_per_second},
                            static_cast<uint32_t>(blocks));
    selector.may_widen_ = link.is_nvlink;
    return selector;
}

void EngineSelector::note_peers(uint64_t endpoints, Time now)
{
    if (now - period_began_ >= longest_memory) {
        peers_ = {0, peers_[0]};
        period_began_ = now;
    }
    peers_[0] |= endpoints;
}

bool EngineSelector::prefers_kernel(BatchSize size, double blocked_for, Time now)
{
    const double delay = std::max(late_count_ >= convinced ? delay_ : 0, blocked_for);
    if (delay == 0 && is_within_gpu()) {
        return true;
    }
    const double loss = is_within_gpu() ? 0
                                        : programs_loss * static_cast<double>(size.bytes) /
                                              kernel_.bytes_per_second;
    const double extra = copy_engine_cost(size) - kernel_.of(size) - loss;
    if (extra >= delay) {
        return true;
    }
    if (delay == 0 || blocked_for != 0) {
        return false;
    }
    extra_cost_ += std::max(extra, microsecond);
    if (extra_cost_ < trial_price_ * delay && now - last_late_ < longest_memory) {
        return false;
    }
    trial_price_ = std::min(2 * trial_price_, highest_trial_price);
    late_count_ = late_count_at_trial;
    return true;
}

Duration EngineSelector::timeout(BatchSize size) const
{
    const double other_way =
        std::min(copy_engine_cost(size), copy_engine_.of(size) + longest_wait_for_others);
    const double wait = kernel_.of(size) + std::max(seconds(least_timeout), other_way);
    return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(wait));
}

void EngineSelector::kernel_took(BatchSize size, Timing timing, Time now)
{
    widen_if_slow(size, timing);
    const double expected = kernel_.of(size);
    const double allowed = 2 * expected + noticeable_delay;
    // Between two GPUs the link may be slower for the kernel, with no wait at all.
    const double limit =
        is_within_gpu() ? allowed : std::min(allowed, std::max(expected, copy_engine_cost(size)));
    if (timing.at_least > limit) {
        found_late(timing.at_least - expected, late_weight, now);
    } else if (timing.at_most <= limit) {
        late_count_ -= late_count_ != 0 ? 1 : 0;
        if (++prompt_run_ == prompt_run_that_settles) {
            trial_price_ = lowest_trial_price;
        }
    }
}

void EngineSelector::kernel_was_withdrawn(Duration waited, Time now)
{
    found_late(seconds(waited), convinced, now);
}

void EngineSelector::copy_engine_took(BatchSize size, Timing timing)
{
    constexpr double learning_rate = 0.125;
    const double estimate = copy_engine_estimate(size);
    const double seen =
        std::min(std::max(scale_, timing.at_least / estimate), timing.at_most / estimate);
    scale_ += learning_rate * (std::clamp(seen, 0.25, 16.0) - scale_);
}

// If this worker moves these bytes for each of its peers, and each of them does the same, all of
// that crosses the one link.
double EngineSelector::copy_engine_estimate(BatchSize size) const
{
    const uint64_t peers = std::max(std::popcount(peers_[0] | peers_[1]), 1);
    return copy_engine_.of({size.copies, size.bytes * peers * peers});
}

// The grid for NVLink has not been measured, so it doubles once if it proves too narrow.
void EngineSelector::widen_if_slow(BatchSize size, Timing timing)
{
    constexpr uint64_t least_telling_bytes = uint64_t{4} << 20;
    constexpr unsigned telling_run = 2;
    if (!may_widen_ || size.bytes < least_telling_bytes) {
        return;
    }
    const bool is_slow = timing.at_least > kernel_.of({size.copies, 2 * size.bytes});
    slow_run_ = is_slow ? slow_run_ + 1 : 0;
    if (slow_run_ == telling_run) {
        link_blocks_ *= 2;
        may_widen_ = false;
    }
}

void EngineSelector::found_late(double delay, unsigned weight, Time now)
{
    // Trials that failed long ago say nothing of this delay.
    if (now - last_late_ > 2 * longest_memory) {
        trial_price_ = lowest_trial_price;
    }
    late_count_ = std::min(late_count_ + weight, convinced);
    delay_ = delay;
    last_late_ = now;
    extra_cost_ = 0;
    prompt_run_ = 0;
}

} // namespace ipcx::copy
