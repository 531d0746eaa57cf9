#include "tools/bench/idleness.h"

#include <thread>

namespace ipcx::bench {
namespace {

constexpr auto idle_time = std::chrono::seconds(1);
constexpr Target within_10_ms = {Target::Kind::extra_at_most, 10e-3};

enum Cost : uint8_t { start_up, cpu_time, exit_time };
constexpr std::array<const char*, 3> cost_names = {"start-up", "CPU time", "exit"};
using Samples = std::array<std::vector<double>, cost_names.size()>;

// One process is a short job, which exits as soon as it has a worker. Another stays idle.
void add_sample(Trial& trial, Samples& samples)
{
    trial.attempt([&](Team& team) {
        const auto start_one = [&] {
            team.retire();
            team.launch(1);
            team.await_launch();
            team.open(0, 0);
        };
        start_one();
        samples[exit_time].push_back(team.time_exit(0));
        start_one();
        std::this_thread::sleep_for(idle_time);
        const Footprint taken = team.footprint(0);
        samples[start_up].push_back(taken.start_up_seconds);
        samples[cpu_time].push_back(taken.cpu_seconds);
        team.retire();
    });
}

std::optional<Figure> figure_of(const Trial& trial, const std::vector<double>& samples)
{
    return trial.mishap() ? std::nullopt : std::optional(summarize(samples));
}

} // namespace

std::vector<Row> measure_idleness(const Case& benchmark, std::vector<Trial>& subjects,
                                  Trial& builtin, uint32_t repeats)
{
    Samples baseline;
    std::vector<Samples> own(subjects.size());
    for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
        add_sample(builtin, baseline);
        for (size_t index = 0; index < subjects.size(); ++index) {
            add_sample(subjects[index], own[index]);
        }
    }
    std::vector<Row> rows;
    for (size_t index = 0; index < subjects.size(); ++index) {
        const Trial& subject = subjects[index];
        const Trial& unlucky = subject.mishap() ? subject : builtin;
        for (size_t cost = 0; cost < cost_names.size(); ++cost) {
            rows.push_back({.suite = benchmark.suite,
                            .name = benchmark.name() + ": " + cost_names[cost],
                            .workload = benchmark.workload,
                            .contender = subject.label(),
                            .target = within_10_ms,
                            .figure = figure_of(subject, own[index][cost]),
                            .baseline = builtin.label(),
                            .baseline_figure = figure_of(builtin, baseline[cost]),
                            .mishap = unlucky.mishap(),
                            .note = unlucky.note()});
        }
    }
    return rows;
}

} // namespace ipcx::bench
