// Runs ipcx's work in the background. Every thread of ipcx's is started and ended here.
//
// Work that must be prompt has a thread of its own. All other work shares the threads of the
// "pool", which are named ipcx-pool, and may block them in the driver. The pool starts a thread
// whenever work would otherwise have to wait for one, and its threads end when it has no task left.
//
// None of ipcx's threads takes the program's signals. Each of them blocks every signal except those
// that its own faults raise, such as SIGSEGV.
#pragma once

#include "util/clock.h"

#include <atomic>
#include <functional>
#include <memory>

namespace ipcx {

// Has a thread of the pool begin `job` at once, and returns without waiting for it. `job` must not
// throw. The call throws if no thread can be had.
void run_in_pool(std::function<void()> job);

// Calls one function, the step, in the background whenever it is needed. The step runs on one
// thread at a time, and must not throw. It returns the time at which to call it again if nothing
// wakes the task before. Any thread may call the members.
class Task {
public:
    // Makes a task whose steps run in the pool.
    explicit Task(std::function<Time()> step);

    // Makes a task with a thread of its own, which starts at the first `wake`.
    Task(const char* thread_name, std::function<Time()> step);

    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task();

    // Has the step run soon. Throws if `stop` has been called, or if there is no thread and none
    // can be started. Once a call has succeeded, there is a thread for the task until `stop`,
    // although a task of the pool may have to wait for a busy one.
    void wake();

    // Ends the task: no step begins after this call. Waits until the deadline for a step that is
    // under way.
    void stop(Time deadline) noexcept;

    [[nodiscard]] bool is_stopped() const { return is_stopped_; }

private:
    class Threads;
    friend void run_in_pool(std::function<void()> job);

    const std::function<Time()> step_;
    const std::unique_ptr<Threads> own_threads_; // Null for a task of the pool.
    Threads& threads_;
    std::atomic<bool> is_stopped_{false};

    // The lock of `threads_` guards the members below.
    Time due_ = Time::max();
    bool is_listed_ = false;
    bool is_running_ = false;
    bool is_single_job_ = false; // True if the thread deletes the task after its first step.
};

} // namespace ipcx
