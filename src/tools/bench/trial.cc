#include "tools/bench/trial.h"

#include <algorithm>
#include <limits>

namespace ipcx::bench {
namespace {

// A round that takes this many times a sample's time evens out noise by itself, so three do.
constexpr double slow_round_factor = 5;
constexpr uint32_t slow_round_repeats = 3;

// An estimate from few rounds can be far too low.
constexpr double max_rounds = 1e6;

// Leaves ten operations above the 99th percentile.
constexpr double min_p99_rounds = 1000;

} // namespace

void Trial::attempt(const std::function<void(Team&)>& step)
{
    if (mishap_) {
        return;
    }
    try {
        step(*team_);
        return;
    } catch (const Unsupported& error) {
        mishap_ = Verdict::skipped;
        note_ = error.what();
    } catch (const std::exception& error) {
        mishap_ = Verdict::error;
        note_ = label_ + ": " + error.what();
    }
    team_->reset();
}

void Trial::calibrate()
{
    if (workload_.first_use) {
        sample_first_use();
        return;
    }
    attempt([this](Team& team) {
        team.prepare(workload_);
        team.run(0, 1);
        round_seconds_ = team.run(0, 1).seconds;
        for (const double share : {0.1, 0.5}) {
            if (round_seconds_ < share * effort_.seconds) {
                measure(share * effort_.seconds);
            }
        }
    });
}

double Trial::estimated_seconds() const
{
    if (mishap_) {
        return std::numeric_limits<double>::infinity();
    }
    return samples_.empty() ? per_operation() : summarize(samples_).median;
}

void Trial::sample(uint32_t repeat)
{
    if (workload_.first_use) {
        if (repeat > 0) {
            sample_first_use();
        }
        return;
    }
    const bool is_last = repeat + 1 == effort_.repeats;
    const bool is_slow = round_seconds_ > slow_round_factor * effort_.seconds;
    if (is_slow && !is_last && samples_.size() + 1 >= slow_round_repeats) {
        return;
    }
    attempt([&](Team& team) {
        if (is_last) {
            team.clear();
        }
        measure(effort_.seconds);
        samples_.push_back(per_operation());
        losses_.push_back(lost_for_each_gigabyte_);
        if (is_last) {
            team.check();
        }
    });
}

void Trial::release()
{
    attempt([](Team& team) { team.release(); });
}

std::optional<Figure> Trial::figure() const
{
    if (mishap_ || samples_.empty()) {
        return std::nullopt;
    }
    return summarize(samples_);
}

std::optional<Figure> Trial::loss() const
{
    return mishap_ || losses_.empty() ? std::nullopt : std::optional(summarize(losses_));
}

double Trial::per_operation() const
{
    return round_seconds_ / static_cast<double>(workload_.operations_per_round());
}

void Trial::sample_first_use()
{
    attempt([this](Team& team) {
        team.prepare(workload_);
        round_seconds_ = team.run(0, 1).seconds;
        samples_.push_back(per_operation());
        team.check();
        team.release();
    });
}

void Trial::measure(double seconds)
{
    // In the first case the peer stops taking part halfway through a round. In the second, a round
    // takes far longer than its time shows.
    const bool is_single = workload_.pattern == Pattern::reclaim || workload_.quiet_ms != 0;
    const double fitting = is_single ? 0 : seconds / std::max(round_seconds_, 1e-9);
    const double min_rounds = workload_.p99 && seconds > 0 ? min_p99_rounds : 1;
    const auto rounds = static_cast<uint64_t>(std::clamp(fitting, min_rounds, max_rounds));

    // Another contender has just had the GPU and the caches.
    const uint64_t lead_in = fitting < 2 ? 0 : 1 + rounds / 10;
    const Team::Times times = team_->run(lead_in, rounds);
    round_seconds_ = times.seconds / static_cast<double>(rounds);
    const auto bytes =
        static_cast<double>(rounds * workload_.operations_per_round() * workload_.size);
    lost_for_each_gigabyte_ = times.lost_seconds / bytes * 1e9;
}

} // namespace ipcx::bench
