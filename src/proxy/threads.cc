#include "proxy/threads.h"

#include "cuda/context.h"
#include "util/status.h"
#include "util/thread.h"

#include <algorithm>

namespace ipcx::proxy {

void Threads::start(const char* name, std::function<void()> body)
{
    std::list<Thread> added(1);
    Thread& entry = added.front();
    const Lock lock(mutex_);
    require_running();
    join_ended();
    entry.thread = start_background_thread(name, [this, &entry, body = std::move(body)]() mutable {
        {
            const cuda::CaptureGuard capture;
            std::exchange(body, nullptr)();
        }
        const Lock ending(mutex_);
        entry.has_ended = true;
        changed_.notify_all();
    });
    threads_.splice(threads_.end(), added);
}

void Threads::require_running() const
{
    if (stopped_) {
        throw Error(Status::canceled, "UCX has been closed");
    }
}

void Threads::stop(Time deadline) noexcept
{
    Lock lock(mutex_);
    stopped_ = true;
    changed_.wait_until(lock, deadline, [&]() IPCX_REQUIRES(mutex_) {
        return std::ranges::all_of(threads_, &Thread::has_ended);
    });
    join_ended();
}

void Threads::join_ended()
{
    threads_.remove_if([](Thread& each) {
        if (each.has_ended) {
            each.thread.join();
        }
        return each.has_ended;
    });
}

} // namespace ipcx::proxy
