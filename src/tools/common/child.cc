#include "tools/common/child.h"

#include <array>
#include <csignal>
#include <cstring>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <system_error>
#include <thread>

namespace ipcx::tools {

using namespace std::chrono_literals;

void need(bool worked, const char* call)
{
    if (!worked) {
        throw std::system_error(errno, std::generic_category(), call);
    }
}

Child::Child(const std::function<void(const WorkerSocket&)>& exec, pid_t (*fork)())
{
    std::array<int, 2> ends{};
    need(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0, "socketpair");
    socket_.emplace(ends[0]);
    const WorkerSocket childs_end(ends[1]);

    pid_ = fork();
    need(pid_ >= 0, "fork");
    if (pid_ == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && dup2(ends[1], STDIN_FILENO) >= 0) {
            exec(childs_end);
        }
        _exit(127);
    }
}

Child::~Child()
{
    if (!ending_) {
        kill(pid_, SIGKILL);
        // A process that is stuck in the driver does not die; it must not take us with it.
        wait_until(Clock::now() + 5s);
    }
}

std::optional<std::string> Child::wait_until(Clock::time_point deadline)
{
    while (!ending_) {
        int status = 0;
        const pid_t ended = waitpid(pid_, &status, WNOHANG);
        if (ended == pid_ && WIFSIGNALED(status)) {
            ending_ = std::string("died: ") + strsignal(WTERMSIG(status));
        } else if (ended != 0) {
            ending_ = "exited with status " + std::to_string(WEXITSTATUS(status));
        } else if (Clock::now() >= deadline) {
            break;
        } else {
            std::this_thread::sleep_for(2ms);
        }
    }
    return ending_;
}

} // namespace ipcx::tools
