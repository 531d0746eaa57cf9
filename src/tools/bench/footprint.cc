#include "tools/bench/footprint.h"

namespace ipcx::bench {
namespace {

struct Stages {
    Footprint connected;
    Footprint used;
};

struct Limit {
    const char* name;
    Footprint Stages::*stage;
    int64_t Footprint::*kind;
    Target target;
};

// What UCX takes for a worker with or without the plugin does not count against "none".
constexpr Target nothing_more = {Target::Kind::extra_at_most, 0};
constexpr Target one_module = {Target::Kind::extra_at_most, 2 * mib};
constexpr std::array<Limit, 4> limits = {{
    {"pinned host memory before a transfer", &Stages::connected, &Footprint::pinned_host_bytes,
     nothing_more},
    // The kernel is loaded early, so that a first transfer works on a full GPU.
    {"device memory before a transfer", &Stages::connected, &Footprint::device_bytes, one_module},
    {"pinned host memory after transfers",
     &Stages::used,
     &Footprint::pinned_host_bytes,
     {Target::Kind::value_at_most, 16 * mib}},
    {"device memory after transfers",
     &Stages::used,
     &Footprint::device_bytes,
     {Target::Kind::value_at_most, 4 * mib}},
}};

void add_growth(Team& team, Footprint& total, const std::function<void()>& step)
{
    const Footprint before = team.footprint(0);
    step();
    const Footprint after = team.footprint(0);
    total.pinned_host_bytes += after.pinned_host_bytes - before.pinned_host_bytes;
    total.device_bytes += after.device_bytes - before.device_bytes;
}

// The driver counts device memory for all processes together, so rank 1 opens its worker outside
// the count, and only rank 0 transfers.
Stages measure(Trial& trial)
{
    constexpr uint64_t rounds = 10;
    Stages stages;
    trial.attempt([&](Team& team) {
        team.open(1, 0);
        add_growth(team, stages.connected, [&] { team.connect(2, 1); });
        team.prepare(trial.workload());
        stages.used = stages.connected;
        add_growth(team, stages.used, [&] { team.run(0, rounds); });
        team.check();
        team.release();
    });
    return stages;
}

std::optional<Figure> figure_of(const Trial& trial, const Stages& stages, const Limit& limit)
{
    if (trial.mishap()) {
        return std::nullopt;
    }
    return Figure{static_cast<double>(stages.*limit.stage.*limit.kind)};
}

} // namespace

std::vector<Row> measure_footprint(const Case& benchmark, std::vector<Trial>& subjects,
                                   Trial& builtin)
{
    std::vector<Row> rows;
    const Stages baseline = measure(builtin);
    for (Trial& subject : subjects) {
        const Stages stages = measure(subject);
        const Trial& unlucky = subject.mishap() ? subject : builtin;
        for (const Limit& limit : limits) {
            rows.push_back({.suite = benchmark.suite,
                            .name = limit.name,
                            .workload = benchmark.workload,
                            .contender = subject.label(),
                            .target = limit.target,
                            .unit = Unit::bytes,
                            .figure = figure_of(subject, stages, limit),
                            .baseline = builtin.label(),
                            .baseline_figure = figure_of(builtin, baseline, limit),
                            .mishap = unlucky.mishap(),
                            .note = unlucky.note()});
        }
    }
    return rows;
}

} // namespace ipcx::bench
