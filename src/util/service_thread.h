// A background thread that sleeps until it is woken or its time has come, and then does one step.
#pragma once

#include "util/mutex.h"

#include <atomic>
#include <functional>
#include <thread>

namespace ipcx {

// Owns the thread, from the first `wake`. For any thread.
class ServiceThread {
public:
    // `step` must not throw. It returns when to call it again, unless the thread is woken first.
    ServiceThread(const char* name, LockRank rank, std::function<Time()> step)
        : name_(name), step_(std::move(step)), mutex_(rank)
    {
    }
    ServiceThread(const ServiceThread&) = delete;
    ServiceThread& operator=(const ServiceThread&) = delete;
    ~ServiceThread() { stop(Time::max()); }

    // Throws if there is no thread to be had, or after `stop`.
    void wake();

    // No step begins after this. It waits until the deadline for the step that is under way.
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
