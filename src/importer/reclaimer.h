// Closes mappings in the background, so that an exporter gets its freed memory back even while this
// process makes no call of UCX.
#pragma once

#include "importer/deferred_close.h"
#include "importer/mapping/pool.h"
#include "util/mutex.h"
#include "util/task.h"

namespace ipcx::importer {

// Closes the regions that are due (see close_queues.h) once no copy uses them.
//
// Its main Task closes VMM and pool regions, since those closes never wait for a kernel. That task
// also destroys unused pools and polls DeferredClose. Closing a legacy region waits for its
// device's kernels, so the main task leaves that to a Task for each device. Any thread may call the
// members.
class Reclaimer {
public:
    Reclaimer(RegionTable& table, DeferredClose& deferred_close, Pools& pools);
    Reclaimer(const Reclaimer&) = delete;
    Reclaimer& operator=(const Reclaimer&) = delete;
    ~Reclaimer();

    // Starts the main task unless it has been started, and throws if no thread can be had. The
    // cache calls this before it maps anything, so that no region is left without a thread to close
    // it.
    void start();

    // Makes the main task look for work.
    void wake() noexcept;

    // Holds `ack` until the copies that are now in flight on these regions have ended. Throws
    // std::bad_alloc.
    void drain(const std::vector<RegionPtr>& regions, const Ack& ack);

    // Closes the region's invalid chunks on the caller's thread, and waits until the deadline for
    // copies in flight. Returns whether the chunks are closed. It gives up at once if the program
    // has a pointer into the region.
    bool close_now(const RegionPtr& region, Time deadline) noexcept;

    // Keeps the tasks out of the driver for good, and waits until the deadline for them to end.
    void pause(Time deadline);

    // Waits without a time limit for the tasks to end, and lets go of every acknowledgement that
    // `drain` holds.
    void stop();

private:
    // An acknowledgement that waits for the copies on one region to end.
    struct Draining {
        RegionPtr region;
        Ack ack;
        Region::Drain drain{};
    };

    // Returns the step, which is the function that a Task calls, for that device's task. With
    // `cuda::no_device`, it returns the step for the main task.
    std::function<Time()> step_for(int device);
    void wake_task_of(int device);

    // Does one step of that device's task, and returns when the next is needed. If some work has to
    // wait, for example for a copy to end, the next step is needed once the duration `pause` has
    // passed.
    Time work(int device, Duration pause) noexcept;

    // Tries to close the regions that are due for the device. Returns whether any of them has to be
    // tried again, because a copy has yet to end or cuda::ContextScope::is_being_prepared is still
    // true.
    bool close_due(int device);

    // Lets go of the acknowledgements whose copies have ended. Returns whether any still waits.
    bool poll_drains();

    RegionTable& table_;
    DeferredClose& deferred_close_;
    Pools& pools_;
    std::atomic<uint64_t> wakes_{0}; // How often `wake` has been called.
    std::atomic<bool> is_started_{false};

    Mutex mutex_{LockRank::reclaimer};
    std::list<Draining> drains_ IPCX_GUARDED_BY(mutex_);
    // The task of each device that has had a legacy region due. None is added once `main_` has been
    // stopped.
    std::map<int, Task> by_device_ IPCX_GUARDED_BY(mutex_);
    Task main_{step_for(cuda::no_device)};
};

} // namespace ipcx::importer
