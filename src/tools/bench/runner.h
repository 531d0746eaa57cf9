// Runs a case on ipcx and its rivals, taking turns.
#pragma once

#include "tools/bench/trial.h"

namespace ipcx::bench {

struct RunnerSettings {
    std::vector<Contender> subjects; // ipcx, in each environment that is to be compared.
    Isolation isolation;             // For every contender.
    TeamSettings teams;
    Effort effort;
};

class Runner {
public:
    // Starts ipcx's first processes, and throws if they find no GPU.
    explicit Runner(RunnerSettings settings);

    const std::string& device_description() const { return device_description_; }
    bool is_simulated() const { return simulated_; }

    std::vector<Row> run(Case benchmark);

private:
    // All the trials of one case. `subjects` has a trial for each ipcx contender. `rivals` has a
    // list for each comparison, with a trial for each contender that the rival stands for.
    struct Field {
        std::vector<Trial> subjects;
        std::vector<std::vector<Trial>> rivals;

        void for_each(const std::function<void(Trial&)>& step);
        void launch(bool anew);
    };

    Trial enter(const Case& benchmark, Contender contender, const std::string& label,
                const Workload& workload);
    Field line_up(const Case& benchmark);
    std::vector<Contender> contenders_for(Rival rival) const;
    void take_turns(const Case& benchmark, Field& field) const;
    void go_one_by_one(const Case& benchmark, Field& field) const;
    std::vector<Row> measure_time(const Case& benchmark, Field& field, bool is_crowd) const;

    RunnerSettings settings_;
    Teams teams_;
    std::string device_description_;
    bool simulated_ = false;
};

} // namespace ipcx::bench
