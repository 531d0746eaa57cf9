// One contender's part in one case. After a failure the remaining steps do nothing.
#pragma once

#include "tools/bench/row.h"
#include "tools/bench/team.h"

#include <functional>

namespace ipcx::bench {

struct Effort {
    double seconds = 0.03; // For each sample; 0 makes it a single round.
    uint32_t repeats = 5;
};

class Trial {
public:
    Trial(Team& team, std::string label, const Workload& workload, Effort effort)
        : team_(&team), label_(std::move(label)), workload_(workload), effort_(effort)
    {
    }

    const std::string& label() const { return label_; }
    const Workload& workload() const { return workload_; }
    const std::optional<Verdict>& mishap() const { return mishap_; }
    const std::string& note() const { return note_; }

    // Runs a step on the team, and records an exception as this trial's mishap.
    void attempt(const std::function<void(Team&)>& step);

    // Prepares the workload, warms up and learns how many rounds fill a sample, which is one timed
    // run. `Workload::first_use` allows no warm-up, so with it this takes the first sample instead.
    void calibrate();
    double estimated_seconds() const; // Infinite after a mishap.

    // Takes sample number `repeat`. The last sample starts from wiped buffers, and its bytes are
    // checked. With `Workload::first_use` every sample is checked, and the caller must start new
    // processes before every sample but the first.
    void sample(uint32_t repeat);
    void release();

    std::optional<Figure> figure() const;
    // The seconds that the decoding loop loses for each GB.
    std::optional<Figure> loss() const;

private:
    void measure(double seconds);
    void sample_first_use();
    double per_operation() const;

    Team* team_;
    std::string label_;
    Workload workload_;
    Effort effort_;
    double round_seconds_ = 0;
    double lost_for_each_gigabyte_ = 0;
    std::vector<double> losses_;
    std::vector<double> samples_;
    std::optional<Verdict> mishap_;
    std::string note_;
};

} // namespace ipcx::bench
