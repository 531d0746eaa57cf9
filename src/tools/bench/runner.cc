#include "tools/bench/runner.h"

#include "tools/bench/footprint.h"
#include "tools/bench/idleness.h"

#include <algorithm>

namespace ipcx::bench {
namespace {

// Starting processes is slow.
constexpr uint32_t first_use_repeats = 3;

// Each context takes hundreds of MiB, so with more ranks the GPU gets one contender at a time.
constexpr uint32_t max_ranks_side_by_side = 16;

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

// Null if it can run the workload.
const char* simcuda_obstacle(const Workload& workload)
{
    if (workload.uses(Memory::host_vmm) || workload.answer_memory == Memory::host_vmm) {
        return "simcuda has no VMM that is located on the host";
    }
    return workload.runs_kernels() ? "simcuda cannot run the benchmark's kernels" : nullptr;
}

} // namespace

Runner::Runner(RunnerSettings settings) : settings_(std::move(settings)), teams_(settings_.teams)
{
    Contender first = settings_.subjects.front();
    first.isolation = settings_.isolation;
    Team& team = teams_.find(first, {});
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
    const bool is_crowd = benchmark.workload.ranks > max_ranks_side_by_side;
    if (simulated_) {
        benchmark = shrink(benchmark);
    }
    if (const char* obstacle = simulated_ ? simcuda_obstacle(benchmark.workload) : nullptr) {
        return {{.suite = benchmark.suite,
                 .name = benchmark.name(),
                 .workload = benchmark.workload,
                 .contender = settings_.subjects.front().name,
                 .target = benchmark.comparisons.front().target,
                 .mishap = Verdict::skipped,
                 .note = obstacle}};
    }

    Field field = line_up(benchmark);
    std::vector<Row> rows;
    if (benchmark.measure == Measure::idleness) {
        rows = measure_idleness(benchmark, field.subjects, field.rivals.front().front(),
                                std::min(settings_.effort.repeats, first_use_repeats));
    } else if (benchmark.measure == Measure::footprint) {
        field.launch(true);
        rows = measure_footprint(benchmark, field.subjects, field.rivals.front().front());
    } else {
        rows = measure_time(benchmark, field, is_crowd);
    }
    if (simulated_) {
        for (Row& row : rows) {
            row.figure = row.baseline_figure = std::nullopt;
        }
    }
    return rows;
}

void Runner::take_turns(const Case& benchmark, Field& field) const
{
    const bool first_use = benchmark.workload.first_use;
    const uint32_t repeats = settings_.effort.repeats;
    field.launch(first_use);
    field.for_each(&Trial::calibrate);
    std::ranges::for_each(field.rivals, keep_fastest);
    for (uint32_t repeat = 0; repeat < (first_use ? std::min(repeats, first_use_repeats) : repeats);
         ++repeat) {
        if (first_use && repeat > 0) {
            field.launch(true);
        }
        field.for_each([repeat](Trial& trial) { trial.sample(repeat); });
    }
    field.for_each(&Trial::release);
}

void Runner::go_one_by_one(const Case& benchmark, Field& field) const
{
    field.for_each([&](Trial& trial) {
        Field alone = {{trial}, {}};
        take_turns(benchmark, alone);
        trial = alone.subjects.front();
        trial.attempt(&Team::retire);
    });
    std::ranges::for_each(field.rivals, keep_fastest);
}

std::vector<Row> Runner::measure_time(const Case& benchmark, Field& field, bool is_crowd) const
{
    is_crowd ? go_one_by_one(benchmark, field) : take_turns(benchmark, field);

    std::vector<Row> rows;
    for (size_t index = 0; index < field.rivals.size(); ++index) {
        const std::vector<Trial>& rival = field.rivals[index];
        for (const Trial& subject : field.subjects) {
            rows.push_back(make_row(benchmark, subject, benchmark.comparisons[index].target,
                                    rival.empty() ? nullptr : &rival.front()));
            if (benchmark.workload.busy == Busy::decode) {
                Row loss = rows.back();
                loss.name = "  what decoding loses for each GB";
                loss.is_loss = true;
                loss.target = benchmark.loss_target;
                loss.figure = subject.loss();
                loss.baseline_figure = rival.empty() ? std::nullopt : rival.front().loss();
                rows.push_back(std::move(loss));
            }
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
        field.subjects.push_back(enter(benchmark, subject, subject.name, benchmark.workload));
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
            trials.push_back(enter(benchmark, rival, label, workload));
        }
    }
    return field;
}

Trial Runner::enter(const Case& benchmark, Contender contender, const std::string& label,
                    const Workload& workload)
{
    contender.settings.insert(contender.settings.end(), benchmark.common_settings.begin(),
                              benchmark.common_settings.end());
    contender.isolation.pid_namespace |= settings_.isolation.pid_namespace;
    contender.isolation.deny_pidfd_getfd |= settings_.isolation.deny_pidfd_getfd;
    return {teams_.find(contender, workload.features()), label, workload, settings_.effort};
}

std::vector<Contender> Runner::contenders_for(Rival rival) const
{
    switch (rival) {
    case Rival::builtin:
        return {builtin_contender(true), builtin_contender(false)};
    case Rival::same_settings:
        return {{"built-in", Transport::builtin}};
    case Rival::staging:
        return {staging_contender()};
    case Rival::best:
        return {builtin_contender(true), builtin_contender(false), staging_contender()};
    case Rival::pipelined:
        return {builtin_contender(true), pipelined_contender()};
    case Rival::ipcx:
        return {{"ipcx again", Transport::ipcx, settings_.subjects.front().settings}};
    case Rival::none:
        break;
    }
    return {};
}

// All are up before any is timed.
void Runner::Field::launch(bool anew)
{
    for_each([anew](Trial& trial) {
        trial.attempt([&](Team& team) {
            if (anew && team.has_run()) {
                team.retire();
            }
            team.launch(trial.workload().ranks);
        });
    });
    for_each([](Trial& trial) { trial.attempt(&Team::await_launch); });
}

void Runner::Field::for_each(const std::function<void(Trial&)>& step)
{
    std::ranges::for_each(subjects, step);
    for (std::vector<Trial>& trials : rivals) {
        std::ranges::for_each(trials, step);
    }
}

} // namespace ipcx::bench
