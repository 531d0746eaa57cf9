// Finds the threads of this process, and keeps one from running.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace ipcx::test {

// Returns the ids of the threads whose names begin with `prefix`.
std::vector<pid_t> threads_named(const std::string& prefix);

// Keeps the thread with the given name from acting on new events while this object lives, as a core
// that another thread never gives up would. The thread is held when it next returns from
// `epoll_wait`, where it has no lock. Only one such object may exist at a time.
class StarvedThread {
public:
    explicit StarvedThread(const std::string& name);
    StarvedThread(const StarvedThread&) = delete;
    StarvedThread& operator=(const StarvedThread&) = delete;
    ~StarvedThread();
};

} // namespace ipcx::test
