// The parent's side of a run: serves barriers and signals until every rank has ended.
#pragma once

#include "gtest/support/rank_log.h"
#include "gtest/support/run_ranks.h"

#include <sys/wait.h>

namespace ipcx::test {

// Kills and reaps a rank that is still running.
class RankProcess {
public:
    RankProcess() = default;
    RankProcess(const RankProcess&) = delete;
    RankProcess& operator=(const RankProcess&) = delete;
    ~RankProcess();

    void adopt(pid_t pid) { pid_ = pid; }
    bool running() const { return pid_ != 0; }
    int wait_status() const { return wait_status_; }
    void poll() { await(WNOHANG); }
    // Returns once SIGKILL or SIGSTOP has taken effect.
    void signal(int number);

private:
    void await(int flags);

    pid_t pid_ = 0;
    int wait_status_ = 0;
};

struct SupervisedRank {
    RankOptions options;
    RankLog log;
    Link link;
    RankProcess process;
    bool at_barrier = false;
    bool cut_short = false; // Killed by the supervisor, on no rank's request.

    bool ended_as_planned() const;
};

// Returns false if the time limit ended the run. Once a rank has given up or crashed, the others
// get only a moment to finish.
bool supervise(std::span<SupervisedRank> ranks, std::chrono::seconds time_limit);

} // namespace ipcx::test
