// Decides when to close the legacy mappings whose closing has been put off.
//
// Closing a legacy mapping waits for every running kernel and stalls launches meanwhile, which
// would deadlock a program whose kernel waits on a transfer. So RegionTable defers such a close.
// DeferredClose has the deferred regions of a GPU closed in spite of that risk in two cases:
// - An allocation on the GPU would otherwise be refused, so that its program would fail for
//   certain. The regions are closed at once, unless the reclaim threshold (the user's setting
//   CacheSettings::reclaim_threshold) is unlimited.
// - The reclaim threshold is "auto", the GPU is short of memory although no allocation has been
//   refused yet, and NVML shows that this process runs no kernel.
//
// Other code closes deferred regions too: RegionTable makes them all due once they exceed a reclaim
// threshold that is a number of bytes, and cache.h describes Cache::close_deferred and PeerInUse.
#pragma once

#include "cuda/nvml.h"
#include "importer/region_table.h"

namespace ipcx::importer {

// Watches each GPU's need for memory, and makes the GPU's deferred regions due in the two cases
// that the top of this file lists. Any thread may call the members. Those that are not noexcept
// throw std::bad_alloc.
class DeferredClose {
public:
    DeferredClose(const CacheSettings& settings, RegionTable& table);

    // Records an exporter's report that its importers together still map `bytes` of memory that it
    // has freed on that GPU. Returns whether the freed memory has just become large enough that
    // `poll` has to be called.
    bool note_freed(const cuda::Uuid& gpu, const channel::Identity& exporter, uint64_t bytes);

    // Drops the reports of an exporter that has ended.
    void forget(const channel::Identity& exporter) noexcept;

    // Makes the deferred regions of a GPU due, because an allocation on that GPU has been refused.
    // Returns whether any region is going to be closed; `ack` is then held until all of them are.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack);

    // Drops the record of each GPU that has no deferred region left. It is for a caller that has
    // closed deferred regions by other means.
    void forget_closed() noexcept;

    // Makes the deferred regions of a GPU due if that GPU is short of memory and this process runs
    // no kernel on the devices that map them. Returns when to call again.
    Time poll();

private:
    // What is known of one GPU's need for memory.
    struct Need {
        // The last report of each exporter; see `note_freed`.
        std::map<channel::Identity, uint64_t> freed_bytes;
        // When the GPU was found short of memory. Only kernels that ran since then count.
        std::optional<cuda::nvml::WallTime> short_since;

        [[nodiscard]] uint64_t all_freed_bytes() const;
    };

    // Does the work of `poll` for one GPU. Returns the time until that GPU should be looked at
    // again, or nothing if there is no need.
    std::optional<Duration> look_at(const cuda::Uuid& gpu) IPCX_REQUIRES(mutex_);

    // True if the reclaim threshold is "auto", so that `poll` asks NVML.
    const bool is_enabled_;
    // False if the reclaim threshold is unlimited, so that `on_out_of_memory` closes nothing.
    const bool rescues_allocations_;
    RegionTable& table_;

    Mutex mutex_{LockRank::deferred_close};
    std::map<cuda::Uuid, Need> needs_ IPCX_GUARDED_BY(mutex_);
    Time next_poll_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
