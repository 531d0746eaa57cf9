// Finds the threads of this process, and keeps one from running.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

namespace ipcx::test {

// Returns the ids of the threads whose names begin with `prefix`.
std::vector<pid_t> threads_named(const std::string& prefix);

// Keeps a sleeping thread from running while this object lives, as a core that another thread never
// gives up would. Only one such object may exist at a time.
class StarvedThread {
public:
    explicit StarvedThread(pid_t thread);
    StarvedThread(const StarvedThread&) = delete;
    StarvedThread& operator=(const StarvedThread&) = delete;
    ~StarvedThread();

private:
    struct sigaction before_ {};
};

} // namespace ipcx::test
