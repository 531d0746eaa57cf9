#include "util/thread.h"

#include <pthread.h>

#include <csignal>

namespace ipcx {
namespace {

// A new thread inherits the mask, so no signal for the program ever reaches it.
class SignalsBlocked {
public:
    SignalsBlocked()
    {
        sigset_t all;
        sigfillset(&all);
        // A blocked fault would end the process without the program's, or UCX's, backtrace.
        for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
            sigdelset(&all, fault);
        }
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

} // namespace

std::thread start_background_thread(const char* name, std::function<void()> body)
{
    const SignalsBlocked blocked;
    return std::thread([name, body = std::move(body)] {
        pthread_setname_np(pthread_self(), name);
        body();
    });
}

} // namespace ipcx
