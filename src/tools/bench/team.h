// A contender's processes. Starting one takes about a second, so they serve many cases, and sleep
// in between.
#pragma once

#include "tools/bench/process.h"

#include <deque>
#include <list>
#include <set>
#include <tuple>

namespace ipcx::bench {

struct TeamSettings {
    std::vector<uint32_t> devices = {0}; // By rank, repeated as needed.
    std::chrono::seconds timeout{30};    // For each step.
    bool hide_other_gpus = false;        // Each rank sees only its own GPU.
};

// Starts and commands the worker processes of one contender, one process for each rank. After any
// exception the processes are in an unknown state, and `reset` must follow.
class Team {
public:
    struct Times {
        double seconds = 0;      // Of the slowest rank.
        double lost_seconds = 0; // The time that the decoding loop (see Busy) lost meanwhile.
    };

    Team(Contender contender, Features features, TeamSettings settings);

    bool is_for(const Contender& contender, Features features) const;
    bool has_run() const { return !addresses_.empty(); }
    const std::string& device_description() const { return device_description_; }
    bool is_simulated() const { return simulated_; }

    // Starting the processes and waiting for them are separate calls, so that all teams can start
    // side by side.
    void launch(uint32_t ranks);
    void await_launch();

    void open(uint32_t rank, uint32_t thread);
    void connect(uint32_t ranks, uint32_t threads);
    Footprint footprint(uint32_t rank);
    // Returns how long the rank takes to close UCX and exit. `retire` must follow.
    double time_exit(uint32_t rank)
    {
        return ask(rank, {{.command = Command::exit}}).header.seconds;
    }

    void prepare(const Workload& workload);
    Times run(uint64_t lead_in, uint64_t rounds);
    void clear() { ask_all({.command = Command::clear}); }
    void check() { ask_all({.command = Command::check}); }
    void release();

    void reset();
    void retire(); // As `reset`, but the processes exit by themselves, side by side.
    void dismiss() const;
    void await_exit(Clock::time_point deadline);

private:
    Message<RankReply> ask(uint32_t rank, const Message<RankRequest>& request);
    std::vector<Message<RankReply>> ask_all(const RankRequest& request);
    std::vector<Message<RankReply>> collect(uint32_t first_rank, uint32_t end_rank);
    Message<RankReply> take_reply(uint32_t rank);

    Contender contender_;
    Features features_;
    TeamSettings settings_;
    std::string device_description_;
    bool simulated_ = false;
    // Why the processes failed to start. `launch` throws this again, because a new attempt for each
    // case would only waste time.
    std::exception_ptr launch_failure_;

    std::deque<Process> processes_;
    uint64_t seed_ = 0; // Each case has other data, so that what an earlier one left cannot pass.
    uint32_t started_ = 0;
    uint32_t working_ = 0;                            // Ranks in the prepared workload.
    std::vector<std::vector<std::string>> addresses_; // By rank and thread.
    std::set<std::tuple<uint32_t, uint32_t, uint32_t>> endpoints_; // Rank, peer, thread.
};

// Keeps one Team for each pair of a contender and features, so that cases can share processes.
class Teams {
public:
    explicit Teams(TeamSettings settings) : settings_(std::move(settings)) {}
    Teams(const Teams&) = delete;
    Teams& operator=(const Teams&) = delete;
    ~Teams(); // Gives the processes a moment to exit in good order.

    Team& find(const Contender& contender, Features features);

private:
    TeamSettings settings_;
    std::list<Team> teams_;
};

} // namespace ipcx::bench
