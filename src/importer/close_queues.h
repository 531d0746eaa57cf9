// Holds the regions that wait to be closed.
//
// A region with invalid chunks is either "deferred" or "due". A legacy region is deferred first,
// because closing it waits for the program's kernels, and becomes due when CloseQueues::make_due or
// `release_all` is called for it. A VMM or pool region is due at once. The Reclaimer
// closes the regions that are due.
#pragma once

#include "importer/cached_region.h"

#include <map>

namespace ipcx::importer {

// Tells RegionTable which regions are deferred and which are due. Every region of the table is in
// exactly one queue, also while it has nothing to close. Moving a region to another queue therefore
// needs no memory and cannot fail. The table uses this class only under its lock.
class CloseQueues {
public:
    // A summary of the deferred regions whose memory lies on one GPU.
    struct Deferred {
        uint64_t bytes = 0;   // The total size of the regions.
        uint64_t devices = 0; // One bit for each local device that has mapped any of the regions.
    };

    // The table reads both atomics without its lock. This class adds the size of each deferred
    // region to `held_back_bytes`. It sets `has_news` when a region becomes due, and when the
    // deferred regions of a GPU reach `least_large_allocation` bytes.
    CloseQueues(std::atomic<uint64_t>& held_back_bytes, std::atomic<bool>& has_news)
        : held_back_bytes_(held_back_bytes), has_news_(has_news)
    {
    }

    // Makes every queue that a region of that GPU may need. It must precede `add`, and throws
    // std::bad_alloc.
    void prepare_for(const cuda::Uuid& gpu, size_t device_count);

    // Takes a new region, which has nothing to close, out of a list that holds only that region.
    void add(RegionList& only_region);

    // Defers a legacy region that had nothing to close until now.
    void defer(CachedRegion& region);

    // Makes the region due. The region holds `ack`, which may be null, until its invalid chunks are
    // closed. If there is no memory to record `ack`, the acknowledgement is sent early.
    void make_due(CachedRegion& region, const Ack& ack);

    // Makes the deferred regions of all GPUs due.
    void release_all();

    // Records that all of the region's invalid chunks have been closed.
    void note_nothing_to_close(CachedRegion& region) { move_to(nothing_to_close_, region); }

    // Lets go of a region that has nothing to close.
    static void remove(CachedRegion& region);

    // Returns the due legacy regions for which `device` is the lowest device that has mapped them.
    // For `cuda::no_device`, it returns the due VMM and pool regions.
    [[nodiscard]] std::vector<RegionPtr> due(int device) const;

    // Returns the devices for which `due` has legacy regions.
    [[nodiscard]] std::vector<int> devices_with_due() const;

    [[nodiscard]] Deferred deferred_on(const cuda::Uuid& gpu) const;
    [[nodiscard]] std::vector<cuda::Uuid> gpus_with_deferred() const;

    // Appends the deferred regions of all GPUs to `regions`.
    void list_deferred(std::vector<RegionPtr>& regions) const;

private:
    struct DeferredQueue : Deferred {
        RegionList regions;
    };

    void move_to(RegionList& queue, CachedRegion& region);

    std::atomic<uint64_t>& held_back_bytes_;
    std::atomic<bool>& has_news_;

    RegionList nothing_to_close_;
    std::map<cuda::Uuid, DeferredQueue> deferred_;
    // The due regions of each device are at the index device + 1, so `cuda::no_device` comes first.
    std::vector<RegionList> due_;
};

} // namespace ipcx::importer
