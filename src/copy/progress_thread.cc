#include "copy/progress_thread.h"

#include "copy/op_queue.h"
#include "util/thread.h"

#include <sys/prctl.h>

namespace ipcx::copy {

ProgressThread::~ProgressThread()
{
    prepare_exit();
    if (thread_.joinable()) {
        thread_.join();
    }
}

void ProgressThread::add(OpQueue& queue)
{
    const Lock lock(queues_mutex_);
    queues_.push_back(&queue);
}

void ProgressThread::remove(OpQueue& queue) noexcept
{
    const Lock lock(queues_mutex_);
    std::erase(queues_, &queue);
}

bool ProgressThread::wake() noexcept
{
    {
        const Lock lock(mutex_);
        if (stopped_) {
            return false;
        }
        woken_ = true;
        try {
            if (!thread_.joinable()) {
                thread_ = start_background_thread("ipcx-progress", [this] { run(); });
            }
        } catch (...) {
            IPCX_LOG(debug, "each transfer leaves on its own: %s", current_error().what());
            return false;
        }
    }
    changed_.notify_all();
    return true;
}

void ProgressThread::before_free(Span local) noexcept
{
    for (std::optional<Time> deadline;; std::this_thread::yield()) {
        const bool give_up = deadline && Clock::now() >= *deadline;
        bool is_free = true;
        const Lock lock(queues_mutex_);
        for (OpQueue* const queue : queues_) {
            is_free = queue->release_local(local, give_up) && is_free;
        }
        if (is_free) {
            return;
        }
        deadline = deadline.value_or(Clock::now() + timeout_);
    }
}

Time ProgressThread::advance_queues() noexcept
{
    Time next = Time::max();
    const Lock lock(queues_mutex_);
    for (OpQueue* const queue : queues_) {
        next = std::min(next, queue->advance_in_background());
    }
    return next;
}

void ProgressThread::prepare_exit() noexcept
{
    Lock lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
    changed_.wait_until(lock, Clock::now() + timeout_,
                        [&]() IPCX_REQUIRES(mutex_) { return !working_; });
}

void ProgressThread::run() noexcept
{
    prctl(PR_SET_TIMERSLACK, 1000UL); // By default, each sleep is 50 µs longer.
    Lock lock(mutex_);
    while (!stopped_) {
        woken_ = false;
        working_ = true;
        lock.unlock();

        const Time next = advance_queues();

        lock.lock();
        working_ = false;
        changed_.notify_all();
        changed_.wait_until(lock, next, [&]() IPCX_REQUIRES(mutex_) { return stopped_ || woken_; });
    }
}

} // namespace ipcx::copy
