#include "tools/bench/row.h"

#include <algorithm>
#include <cmath>

namespace ipcx::bench {

Figure summarize(std::vector<double> samples)
{
    std::sort(samples.begin(), samples.end());
    const double median = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
    const bool has_spread = median > 0 && std::isfinite(median);
    return {median, has_spread ? (samples.back() - samples.front()) / median : 0};
}

std::optional<double> Row::ratio() const
{
    if (unit != Unit::seconds || !figure || !baseline_figure || is_loss ||
        std::isinf(figure->median)) {
        return std::nullopt;
    }
    return baseline_figure->median / figure->median;
}

std::optional<double> Row::gigabytes_per_second() const
{
    if (unit != Unit::seconds || !figure || !workload.moves_data() ||
        workload.pattern == Pattern::halo || workload.pattern == Pattern::neighbours ||
        workload.kernel_us != 0 || workload.p99 || is_loss) {
        return std::nullopt;
    }
    const uint64_t messages = workload.pattern == Pattern::alltoall ? workload.ranks - 1 : 1;
    return static_cast<double>(messages * workload.size) / figure->median / 1e9;
}

Verdict Row::verdict() const
{
    if (mishap) {
        return *mishap;
    }
    const bool needs_baseline = target.kind != Target::Kind::value_at_most;
    if (!figure || (needs_baseline && !baseline_figure)) {
        return Verdict::ok;
    }
    const auto met_if = [](bool met) { return met ? Verdict::met : Verdict::missed; };
    switch (target.kind) {
    case Target::Kind::ratio_at_least:
        return met_if(baseline_figure->median >= figure->median * target.limit);
    case Target::Kind::cost_at_most:
        return met_if(figure->median <= baseline_figure->median * target.limit);
    case Target::Kind::extra_at_most:
        return met_if(figure->median <= baseline_figure->median + target.limit);
    case Target::Kind::value_at_most:
        return met_if(figure->median <= target.limit);
    case Target::Kind::none:
        break;
    }
    return Verdict::ok;
}

} // namespace ipcx::bench
