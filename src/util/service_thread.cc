#include "util/service_thread.h"

#include "util/status.h"
#include "util/thread.h"

#include <sys/prctl.h>

namespace ipcx {

void ServiceThread::wake()
{
    Lock lock(mutex_);
    if (is_stopped_) {
        throw Error(Status::canceled, "UCX has been closed");
    }
    if (!thread_.joinable()) {
        thread_ = start_background_thread(name_, [this] { run(); });
    }
    is_woken_ = true;
    lock.unlock(); // On a shared core, the thread would otherwise wake only to wait for the lock.
    changed_.notify_all();
}

void ServiceThread::stop(Time deadline) noexcept
{
    Lock lock(mutex_);
    is_stopped_ = true;
    changed_.notify_all();
    const auto has_ended = [&]() IPCX_REQUIRES(mutex_) { return has_ended_; };
    if (thread_.joinable() && changed_.wait_until(lock, deadline, has_ended) &&
        thread_.joinable()) {
        thread_.join();
    }
}

void ServiceThread::run() noexcept
{
    prctl(PR_SET_TIMERSLACK, 1000UL); // By default, each sleep is 50 µs longer.
    Lock lock(mutex_);
    while (!is_stopped_) {
        is_woken_ = false;
        lock.unlock();
        const Time next = step_();
        lock.lock();
        changed_.wait_until(lock, next,
                            [&]() IPCX_REQUIRES(mutex_) { return is_woken_ || is_stopped_; });
    }
    has_ended_ = true;
    changed_.notify_all();
}

} // namespace ipcx
