// Does for all of a process's queues what their workers leave undone: submits what has waited,
// withdraws what is overdue, lets go of what has ended, and wakes sleepers. It calls no completion.
#pragma once

#include "util/clock.h"
#include "util/mutex.h"
#include "util/span.h"

#include <thread>
#include <vector>

namespace ipcx::copy {

class OpQueue;

// Owns the thread ipcx-progress. For any thread; only `add` throws.
class ProgressThread {
public:
    explicit ProgressThread(Duration timeout) : timeout_(timeout) {}
    ProgressThread(const ProgressThread&) = delete;
    ProgressThread& operator=(const ProgressThread&) = delete;
    ~ProgressThread();

    void add(OpQueue& queue);
    void remove(OpQueue& queue) noexcept;

    // The first call starts the thread. Returns false if there is none.
    bool wake() noexcept;

    // UCX's own transport has given a transfer to the driver by the time that the program frees its
    // buffer, and the free waits for it. This waits likewise, up to the time limit.
    void before_free(Span local) noexcept;

    // Does the thread's work once, on the caller's thread. Returns when that is due again.
    Time advance_queues() noexcept;

    // Waits up to the time limit for the thread to leave the driver, and keeps it out.
    void prepare_exit() noexcept;

private:
    void run() noexcept;

    const Duration timeout_;

    Mutex queues_mutex_{LockRank::progress_queues};
    std::vector<OpQueue*> queues_ IPCX_GUARDED_BY(queues_mutex_);

    Mutex mutex_{LockRank::progress_thread};
    ConditionVariable changed_;
    std::thread thread_ IPCX_GUARDED_BY(mutex_);
    bool woken_ IPCX_GUARDED_BY(mutex_) = false;
    bool working_ IPCX_GUARDED_BY(mutex_) = false;
    bool stopped_ IPCX_GUARDED_BY(mutex_) = false;
};

} // namespace ipcx::copy
