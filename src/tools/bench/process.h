// A worker process: this program again, in a contender's environment.
#pragma once

#include "tools/bench/channel.h"
#include "tools/bench/contender.h"

#include <sys/types.h>

namespace ipcx::bench {

// The only argument of a worker process, which finds its channel on standard input.
inline constexpr std::string_view worker_argument = "--worker";

class Process {
public:
    explicit Process(const Contender& contender);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process(); // Kills the process if it still runs.

    const Channel& channel() const { return *channel_; }

    // Says how the process ended, or nothing if it still runs at the deadline.
    std::optional<std::string> wait_until(Clock::time_point deadline);

private:
    std::optional<Channel> channel_;
    pid_t pid_ = -1;
    std::optional<std::string> ending_;
};

} // namespace ipcx::bench
