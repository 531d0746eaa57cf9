#include "gtest/support/threads.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

namespace ipcx::test {
namespace {

// ipcx's threads block every signal but those of a fault.
constexpr int starving_signal = SIGFPE;

std::atomic<bool> is_starved{false};
std::atomic<bool> may_run{false};

void starve(int /*signal*/)
{
    is_starved = true;
    for (const timespec pause{0, 1'000'000}; !may_run;) {
        nanosleep(&pause, nullptr);
    }
    is_starved = false;
}

bool is_sleeping(pid_t thread)
{
    std::string id;
    std::string name;
    std::string state;
    std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat") >> id >> name >> state;
    return state == "S";
}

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

StarvedThread::StarvedThread(pid_t thread)
{
    struct sigaction action {};
    action.sa_handler = starve;
    may_run = false;
    sigaction(starving_signal, &action, &before_);
    while (!is_sleeping(thread)) {
        std::this_thread::yield();
    }
    syscall(SYS_tgkill, getpid(), thread, starving_signal);
    while (!is_starved) {
        std::this_thread::yield();
    }
}

StarvedThread::~StarvedThread()
{
    may_run = true;
    while (is_starved) {
        std::this_thread::yield();
    }
    sigaction(starving_signal, &before_, nullptr);
}

} // namespace ipcx::test
