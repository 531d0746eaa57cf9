#include "tools/common/child.h"

#include <csignal>
#include <cstring>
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
