// This process's part in sharing GPU memory as the one that maps it.
#pragma once

#include "channel/failed_peers.h"
#include "importer/cache.h"
#include "importer/late_mapper.h"

namespace ipcx::importer {

// Whether the last key that this thread has unpacked shows that its owner cannot map this process's
// memory either.
bool was_last_key_out_of_reach();

// What a key of this process's own does not hold, and the exporter knows.
struct OwnMemory {
    uint64_t newest = 0;             // The id that a short key for GPU memory leaves out.
    std::weak_ptr<const Span> range; // For a standing key. It expires with ucp_mem_unmap.
};

// Closes every mapping when it is destroyed, which must be after the channel has stopped. For any
// thread.
class Importer {
public:
    // `find_own` throws if the key is no longer good.
    Importer(const CacheSettings& settings, channel::Channel& channel,
             const channel::FailedPeers& failed_peers, Fallbacks& fallbacks,
             std::function<OwnMemory(const PackedRkey&)> find_own);
    Importer(const Importer&) = delete;
    Importer& operator=(const Importer&) = delete;
    ~Importer();

    // Null if UCX has to stage the data. `local_device` is where the local buffer is, if known.
    RkeyHandle unpack(const void* packed, int local_device) noexcept;

    // The same, but throws unless this process can reach the memory itself.
    RkeyHandle map(const PackedRkey& key, int local_device, ImportTime time = ImportTime::now);

    // A key that has no mapping, and gets one when it is used again or lends a pointer.
    RkeyHandle leave_for_later(const PackedRkey& key, int local_device = cuda::no_device);

    // The key through which a transfer goes, where `rkey` itself may not be final for it: a
    // successor, or a key whose owner copies. It is too late for UCX to stage the data, so this
    // throws only if the owner cannot be asked either.
    RkeyHandle key_for_transfer(UnpackedRkey& rkey, Span remote);

    // Gives the key successors for the memory that it reaches now, or throws.
    void map_late(UnpackedRkey& rkey);

    // Ends the mapping in the background, and waits until the deadline for that.
    void stop(Time deadline) noexcept;

    Cache& cache() { return *cache_; }

private:
    // Only while a key is being unpacked can UCX still stage the data.
    enum class Occasion : uint8_t { unpacking, transfer };

    RkeyHandle map_or_ask_owner(const PackedRkey& key, int local_device, Occasion occasion);
    RkeyHandle map_own(const PackedRkey& key, int local_device);
    [[nodiscard]] bool is_left_to_owner(const PackedRkey& key);
    void map_runs(UnpackedRkey& rkey);
    void map_in_background(UnpackedRkey& rkey);
    RkeyHandle by_proxy(const PackedRkey& key, int local_device, bool may_be_mapped_later);

    channel::Channel& channel_;
    const channel::FailedPeers& failed_peers_;
    Fallbacks& fallbacks_;
    const std::function<OwnMemory(const PackedRkey&)> find_own_;
    const std::shared_ptr<Cache> cache_;
    // Held across an import, which has no time limit as a whole.
    Mutex late_mutex_{LockRank::late_import};
    LateMapper late_mapper_;
};

} // namespace ipcx::importer
