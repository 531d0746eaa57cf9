// A background thread for work that comes up now and then.
#pragma once

#include "util/mutex.h"

#include <atomic>
#include <functional>
#include <thread>

namespace ipcx {

// Calls one function, the step, on a background thread. Between steps the thread sleeps until it is
// woken or until the time that the last step returned.
//
// A ServiceThread owns the thread, and starts it at the first `wake`. Any thread may call a
// ServiceThread.
class ServiceThread {
public:
    // `step` must not throw. It returns the time at which to call it again if nothing wakes the
    // thread before.
    ServiceThread(const char* name, LockRank rank, std::function<Time()> step)
        : name_(name), step_(std::move(step)), mutex_(rank)
    {
    }
    ServiceThread(const ServiceThread&) = delete;
    ServiceThread& operator=(const ServiceThread&) = delete;
    ~ServiceThread() { stop(Time::max()); }

    // Has the thread run a step soon. Throws if the thread cannot be started, or if `stop` has been
    // called.
    void wake();

    // Ends the thread: no step begins after this call. Waits until the deadline for a step that is
    // under way.
    void stop(Time deadline) noexcept;

    [[nodiscard]] bool is_stopped() const { return is_stopped_; }

private:
    void run() noexcept;

    const char* const name_;
    const std::function<Time()> step_;
    std::atomic<bool> is_stopped_{false};

    Mutex mutex_;
    ConditionVariable changed_;
    std::thread thread_ IPCX_GUARDED_BY(mutex_);
    bool is_woken_ IPCX_GUARDED_BY(mutex_) = false;
    bool has_ended_ IPCX_GUARDED_BY(mutex_) = false;
};

} // namespace ipcx
