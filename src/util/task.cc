#include "util/task.h"

#include "util/lasting.h"
#include "util/mutex.h"
#include "util/status.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>
#include <vector>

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

// Runs the steps of some tasks. It keeps an idle thread for each task whose next step has a time,
// so a step that blocks delays no other task.
class Task::Threads {
public:
    explicit Threads(const char* name = "ipcx-pool") noexcept : name_(name) {}
    Threads(const Threads&) = delete;
    Threads& operator=(const Threads&) = delete;

    ~Threads()
    {
        Lock lock(mutex_);
        changed_.wait_until(lock, Time::max(), [&]() IPCX_REQUIRES(mutex_) { return count_ == 0; });
    }

    void wake(Task& task)
    {
        Lock lock(mutex_);
        if (task.is_stopped_) {
            throw Error(Status::canceled, "UCX has been closed");
        }
        const int added = task.is_listed_ ? 0 : 1;
        tasks_.reserve(tasks_.size() + added);
        const auto will_run = [&](const Task* each) {
            return !each->is_running_ && (each == &task || each->due_ != Time::max());
        };
        const auto needed = std::ranges::count_if(tasks_, will_run) + added;
        try {
            if (idle_ < needed) {
                start_thread();
            }
        } catch (...) {
            // A task that lasts can wait for one of the busy threads.
            if (count_ == 0 || task.is_single_job_) {
                throw;
            }
        }
        if (!std::exchange(task.is_listed_, true)) {
            tasks_.push_back(&task);
        }
        task.due_ = Time();
        lock.unlock(); // On a shared core, a thread would otherwise wake only to wait for the lock.
        changed_.notify_all();
    }

    void stop(Task& task, Time deadline) noexcept
    {
        Lock lock(mutex_);
        task.is_stopped_ = true;
        if (std::exchange(task.is_listed_, false)) {
            std::erase(tasks_, &task);
            changed_.notify_all();
        }
        changed_.wait_until(lock, deadline, [&] { return !task.is_running_; });
    }

private:
    void start_thread() IPCX_REQUIRES(mutex_)
    {
        const SignalsBlocked blocked;
        std::thread([this] { run(); }).detach();
        ++count_;
        ++idle_;
    }

    void run() noexcept
    {
        pthread_setname_np(pthread_self(), name_);
        prctl(PR_SET_TIMERSLACK, 1000UL); // By default, each sleep is 50 µs longer.
        Lock lock(mutex_);
        while (!tasks_.empty()) {
            Task* const task = std::ranges::min(tasks_, {}, next_step_of);
            const Time due = next_step_of(task);
            if (due > Clock::now()) {
                changed_.wait_once(lock, due);
                continue;
            }
            task->due_ = Time::max();
            task->is_running_ = true;
            --idle_;
            lock.unlock();
            const Time next = task->step_();
            lock.lock();
            ++idle_;
            task->is_running_ = false;
            task->due_ = std::min(task->due_, next);
            if (task->is_single_job_) {
                lock.unlock();
                delete task;
                lock.lock();
            } else if (task->is_stopped_ || idle_ > 1) {
                changed_.notify_all(); // An idle thread has to wait for the task's next step.
            }
        }
        --idle_;
        --count_;
        changed_.notify_all();
    }

    static Time next_step_of(const Task* task)
    {
        return task->is_running_ ? Time::max() : task->due_;
    }

    const char* const name_;
    Mutex mutex_{LockRank::threads};
    ConditionVariable changed_;
    // The tasks that have been woken at least once, and have not been stopped.
    std::vector<Task*> tasks_ IPCX_GUARDED_BY(mutex_);
    int count_ IPCX_GUARDED_BY(mutex_) = 0;
    int idle_ IPCX_GUARDED_BY(mutex_) = 0; // How many of the threads run no step.
};

void run_in_pool(std::function<void()> job)
{
    auto task = std::make_unique<Task>([job = std::move(job)] {
        job();
        return Time::max();
    });
    task->is_single_job_ = true;
    task->wake();
    static_cast<void>(task.release());
}

Task::Task(std::function<Time()> step) : step_(std::move(step)), threads_(Lasting<Threads>::get())
{
}

Task::Task(const char* thread_name, std::function<Time()> step)
    : step_(std::move(step)), own_threads_(std::make_unique<Threads>(thread_name)),
      threads_(*own_threads_)
{
}

Task::~Task()
{
    stop(Time::max());
}

void Task::wake()
{
    threads_.wake(*this);
}

void Task::stop(Time deadline) noexcept
{
    threads_.stop(*this, deadline);
}

} // namespace ipcx
