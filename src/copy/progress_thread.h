// Declares the background thread that keeps transfers moving while their workers do not call
// progress.
#pragma once

#include "util/clock.h"
#include "util/mutex.h"
#include "util/span.h"
#include "util/task.h"

#include <vector>

namespace ipcx::copy {

class OpQueue;

// Does for all of a process's queues what their workers leave undone. The thread submits ops that
// have waited, moves overdue kernel batches to another engine (see RunningBatches), releases the
// memory of batches that have ended, and wakes sleeping workers. It never calls a completion.
//
// The class owns the thread, which is named ipcx-progress. Any thread may call the members, and
// only `add` throws.
class ProgressThread {
public:
    // `timeout` limits how long `before_free` and `prepare_exit` wait.
    explicit ProgressThread(Duration timeout);

    void add(OpQueue& queue);
    void remove(OpQueue& queue) noexcept;

    // Wakes the thread, and starts it at the first call. Returns false if the thread cannot be
    // started or has been stopped.
    bool wake() noexcept;

    // Waits, up to the time limit, until every op that uses `local` has been given to the driver.
    // The program is about to free `local`, and relies on that order: UCX's built-in cuda_ipc has
    // given a transfer to the driver by the time of the free, and the driver's free then waits for
    // the transfer.
    void before_free(Span local) noexcept;

    // Does one round of the thread's work on the caller's thread. Returns when the next round is
    // due.
    Time advance_queues() noexcept;

    // Stops the thread for good, and waits up to the time limit for it to leave the driver. The
    // queues then do without it.
    void prepare_exit() noexcept;

private:
    const Duration timeout_;

    Mutex queues_mutex_{LockRank::progress_queues};
    std::vector<OpQueue*> queues_ IPCX_GUARDED_BY(queues_mutex_);

    Task thread_; // The thread comes last, because it uses the other members.
};

} // namespace ipcx::copy
