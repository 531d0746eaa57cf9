// Closes the regions that the table has as due, once no copy uses them.
#pragma once

#include "importer/deferred_close.h"
#include "importer/mapping/pool.h"

#include <thread>

namespace ipcx::importer {

// Owns the thread ipcx-reclaim, which closes what never waits and also looks after unused pools and
// deferred regions. A legacy close waits for its device's kernels, so each device gets a thread
// ipcx-close for those. For any thread; `start` and `drain` throw if threads or memory run out.
class Reclaimer {
public:
    Reclaimer(RegionTable& table, DeferredClose& deferred_close, Pools& pools);
    Reclaimer(const Reclaimer&) = delete;
    Reclaimer& operator=(const Reclaimer&) = delete;
    ~Reclaimer();

    // Comes before anything is mapped, so that no region is left without a thread to close it.
    void start() { start_thread_for(cuda::no_device); }
    void wake() noexcept;

    // Holds `ack` until the copies that are now in flight on these regions have ended.
    void drain(const std::vector<RegionPtr>& regions, const Ack& ack);

    // Closes the region's invalid chunks on the caller's thread, and waits until the deadline for
    // copies in flight. Returns whether they are closed.
    bool close_now(const RegionPtr& region, Time deadline) noexcept;

    // Waits until the deadline for the threads to leave the driver, and keeps them out. Returns
    // whether they have left.
    bool pause(Time deadline);
    void stop();

private:
    struct Draining {
        RegionPtr region;
        Ack ack;
        Region::Drain drain{};
    };

    void start_thread_for(int device);
    void run(int device) noexcept;
    // Both return whether something waits for a copy to end, or for a patch.
    bool close_due(int device);
    bool poll_drains();

    RegionTable& table_;
    DeferredClose& deferred_close_;
    Pools& pools_;

    Mutex mutex_{LockRank::reclaimer};
    ConditionVariable changed_;
    std::map<int, std::thread> threads_ IPCX_GUARDED_BY(mutex_); // By device.
    std::list<Draining> drains_ IPCX_GUARDED_BY(mutex_);
    uint64_t wakes_ IPCX_GUARDED_BY(mutex_) = 0;
    unsigned working_ IPCX_GUARDED_BY(mutex_) = 0;
    bool stopped_ IPCX_GUARDED_BY(mutex_) = false;
};

} // namespace ipcx::importer
