#include "gtest/support/threads.h"

#include "gtest/support/rank.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

namespace ipcx::test {
namespace {

std::atomic<pid_t> starved_thread{0};

} // namespace

std::vector<pid_t> threads_named(const std::string& prefix)
{
    std::vector<pid_t> threads;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(entry.path() / "comm") >> name;
        if (name.starts_with(prefix)) {
            threads.push_back(std::stoi(entry.path().filename()));
        }
    }
    return threads;
}

StarvedThread::StarvedThread(const std::string& name)
{
    // A new thread gives itself its name, so it has none until it first gets a core.
    if (!eventually([&] { return threads_named(name).size() == 1; })) {
        throw std::runtime_error("there is not exactly one thread named " + name);
    }
    starved_thread = threads_named(name).at(0);
}

StarvedThread::~StarvedThread()
{
    starved_thread = 0;
}

} // namespace ipcx::test

// Replaces the C library's function throughout the test program, to hold the starved thread.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int epoll_wait(int epoll, epoll_event* events, int most_events, int timeout)
{
    const int count = epoll_pwait(epoll, events, most_events, timeout, nullptr);
    const auto& starved = ipcx::test::starved_thread;
    while (count >= 0 && starved != 0 && starved == gettid()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return count;
}
