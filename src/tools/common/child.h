// Owns a child process.
#pragma once

#include "tools/common/channel.h"

#include <sys/types.h>

namespace ipcx::tools {

// Throws with errno's text unless the system call worked.
void need(bool worked, const char* call);

class Child {
public:
    explicit Child(pid_t pid) : pid_(pid) {}
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child(); // Kills the process if it still runs.

    // Says how the process ended, or nothing if it still runs at the deadline.
    std::optional<std::string> wait_until(Clock::time_point deadline);

private:
    pid_t pid_;
    std::optional<std::string> ending_;
};

} // namespace ipcx::tools
