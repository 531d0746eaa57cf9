#include "tools/bench/runner.h"

#include "tools/bench/footprint.h"

#include <algorithm>

namespace ipcx::bench {
namespace {

void keep_fastest(std::vector<Trial>& trials)
{
    if (trials.empty()) {
        return;
    }
    const auto fastest = std::ranges::min_element(trials, {}, &Trial::estimated_seconds);
    std::iter_swap(trials.begin(), fastest);
    while (trials.size() > 1) {
        trials.back().release();
        trials.pop_back();
    }
}

Row make_row(const Case& benchmark, const Trial& subject, Target target, const Trial* rival)
{
    Row row = {benchmark.suite, benchmark.name(), benchmark.workload, subject.label(), target};
    row.figure = subject.figure();
    if (rival != nullptr) {
        row.baseline = rival->label();
        row.baseline_figure = rival->figure();
    }
    const Trial& unlucky = subject.mishap() || rival == nullptr ? subject : *rival;
    row.mishap = unlucky.mishap();
    row.note = unlucky.note();
    return row;
}

Case shrink(Case benchmark)
{
    benchmark.workload = shrink(benchmark.workload);
    for (Comparison& comparison : benchmark.comparisons) {
        if (comparison.workload) {
            comparison.workload = shrink(*comparison.workload);
        }
    }
    return benchmark;
}

} // namespace

Runner::Runner(RunnerSettings settings) : settings_(std::move(settings)), teams_(settings_.teams)
{
    Contender first = settings_.subjects.front();
    first.isolation = settings_.isolation;
    Team& team = teams_.find(first, false);
    team.launch(2);
    team.await_launch();
    device_description_ = team.device_description();
    simulated_ = team.is_simulated();
    if (simulated_) {
        settings_.effort = {.seconds = 0, .repeats = 1};
    }
}

std::vector<Row> Runner::run(Case benchmark)
{
    if (simulated_) {
        benchmark = shrink(benchmark);
    }
    if (simulated_ && benchmark.workload.runs_kernels()) {
        return {{.suite = benchmark.suite,
                 .name = benchmark.name(),
                 .workload = benchmark.workload,
                 .contender = settings_.subjects.front().name,
                 .target = benchmark.comparisons.front().target,
                 .mishap = Verdict::skipped,
                 .note = "simcuda cannot run the benchmark's kernels"}};
    }

    Field field = line_up(benchmark);
    field.for_each([&](Trial& trial) {
        trial.attempt([&](Team& team) {
            if (benchmark.measures_footprint && team.has_run()) {
                team.reset();
            }
            team.launch(trial.workload().ranks);
        });
    });
    field.for_each([](Trial& trial) { trial.attempt(&Team::await_launch); });

    std::vector<Row> rows =
        benchmark.measures_footprint
            ? measure_footprint(benchmark, field.subjects, field.rivals.front().front())
            : measure_time(benchmark, field);
    if (simulated_) {
        for (Row& row : rows) {
            row.figure = row.baseline_figure = std::nullopt;
        }
    }
    return rows;
}

std::vector<Row> Runner::measure_time(const Case& benchmark, Field& field) const
{
    field.for_each(&Trial::calibrate);
    std::ranges::for_each(field.rivals, keep_fastest);
    for (uint32_t repeat = 0; repeat < settings_.effort.repeats; ++repeat) {
        field.for_each([repeat](Trial& trial) { trial.sample(repeat); });
    }
    field.for_each(&Trial::release);

    std::vector<Row> rows;
    for (size_t index = 0; index < field.rivals.size(); ++index) {
        const std::vector<Trial>& rival = field.rivals[index];
        for (const Trial& subject : field.subjects) {
            rows.push_back(make_row(benchmark, subject, benchmark.comparisons[index].target,
                                    rival.empty() ? nullptr : &rival.front()));
        }
    }
    return rows;
}

Runner::Field Runner::line_up(const Case& benchmark)
{
    Field field;
    for (Contender subject : settings_.subjects) {
        subject.settings.insert(subject.settings.end(), benchmark.settings.begin(),
                                benchmark.settings.end());
        subject.isolation = benchmark.isolation;
        field.subjects.push_back(enter(subject, subject.name, benchmark.workload));
    }
    for (const Comparison& comparison : benchmark.comparisons) {
        std::vector<Trial>& trials = field.rivals.emplace_back();
        for (const Contender& rival : contenders_for(comparison.rival)) {
            Workload workload = comparison.workload.value_or(benchmark.workload);
            // The others have no scatter-gather put, and post the blocks one by one.
            if (workload.pattern == Pattern::sgl && rival.transport != Transport::ipcx) {
                workload.pattern = Pattern::scatter;
            }
            const std::string& label = comparison.label.empty() ? rival.name : comparison.label;
            trials.push_back(enter(rival, label, workload));
        }
    }
    return field;
}

Trial Runner::enter(Contender contender, const std::string& label, const Workload& workload)
{
    contender.isolation.pid_namespace |= settings_.isolation.pid_namespace;
    contender.isolation.deny_pidfd_getfd |= settings_.isolation.deny_pidfd_getfd;
    return {teams_.find(contender, workload.threads > 1), label, workload, settings_.effort};
}

std::vector<Contender> Runner::contenders_for(Rival rival) const
{
    switch (rival) {
    case Rival::builtin:
        return {builtin_contender(true), builtin_contender(false)};
    case Rival::staging:
        return {staging_contender()};
    case Rival::best:
        return {builtin_contender(true), builtin_contender(false), staging_contender()};
    case Rival::ipcx:
        return {{"ipcx again", Transport::ipcx, settings_.subjects.front().settings}};
    case Rival::none:
        break;
    }
    return {};
}

void Runner::Field::for_each(const std::function<void(Trial&)>& step)
{
    std::ranges::for_each(subjects, step);
    for (std::vector<Trial>& trials : rivals) {
        std::ranges::for_each(trials, step);
    }
}

} // namespace ipcx::bench
