// Owns a child process, and the socket to it.
#pragma once

#include "tools/common/worker_socket.h"

#include <unistd.h>

#include <functional>

namespace ipcx::tools {

// Throws with errno's text unless the system call worked.
void need(bool worked, const char* call);

class Child {
public:
    // `exec` runs in the child, which has its end of the socket as standard input and dies with
    // this process. A tool forks only from a process that has one thread, so `exec` need not be
    // async-signal-safe.
    explicit Child(const std::function<void(const WorkerSocket&)>& exec, pid_t (*fork)() = ::fork);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child(); // Kills the process if it still runs.

    const WorkerSocket& socket() const { return *socket_; }

    // Says how the process ended, or nothing if it still runs at the deadline.
    std::optional<std::string> wait_until(Clock::time_point deadline);

private:
    std::optional<WorkerSocket> socket_;
    pid_t pid_ = -1;
    std::optional<std::string> ending_;
};

} // namespace ipcx::tools
