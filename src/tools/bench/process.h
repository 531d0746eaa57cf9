// A worker process: this program again, in a contender's environment.
#pragma once

#include "tools/bench/contender.h"
#include "tools/bench/protocol.h"
#include "tools/common/child.h"

namespace ipcx::bench {

// The only argument of a worker process, which finds its channel on standard input.
inline constexpr std::string_view worker_argument = "--worker";

class Process {
public:
    explicit Process(const Contender& contender);

    const Channel& channel() const { return *channel_; }

    // Says how the process ended, or nothing if it still runs at the deadline.
    std::optional<std::string> wait_until(Clock::time_point deadline)
    {
        return child_->wait_until(deadline);
    }

private:
    std::optional<Channel> channel_;
    std::optional<Child> child_;
};

} // namespace ipcx::bench
