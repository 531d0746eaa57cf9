#include "copy/progress_thread.h"

#include "copy/op_queue.h"

namespace ipcx::copy {

ProgressThread::ProgressThread(Duration timeout)
    : timeout_(timeout), thread_("ipcx-progress", [this] { return advance_queues(); })
{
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
    try {
        thread_.wake();
        return true;
    } catch (...) {
        IPCX_LOG(debug, "each transfer leaves on its own: %s", current_error().what());
        return false;
    }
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
    thread_.stop(Clock::now() + timeout_);
    // A thread that holds the lock may be waiting for the GPU.
    if (queues_mutex_.try_lock()) {
        const Lock lock(queues_mutex_, std::adopt_lock);
        std::ranges::for_each(queues_, &OpQueue::do_without_thread);
    }
}

} // namespace ipcx::copy
