// This process's part in sharing GPU memory as the one that maps it.
#pragma once

#include "channel/failed_peers.h"
#include "importer/cache.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::importer {

// Whether the last key that this thread has unpacked shows that its owner cannot map this process's
// memory either.
bool was_last_key_out_of_reach();

// Closes every mapping when it is destroyed, which must be after the channel has stopped. For any
// thread.
class Importer {
public:
    Importer(const Settings& settings, channel::Channel& channel,
             const channel::FailedPeers& failed_peers, Fallbacks& fallbacks);
    Importer(const Importer&) = delete;
    Importer& operator=(const Importer&) = delete;
    ~Importer() { cache_->shut_down(); }

    // Null if UCX has to stage the data. `local_device` is where the local buffer is, if known.
    RkeyHandle unpack(const void* packed, int local_device) noexcept;

    // The same, but throws unless this process can reach the memory itself.
    RkeyHandle map(const PackedRkey& key, int local_device, ImportTime time = ImportTime::now);

    // A key that is of no use until `map_late` has mapped it.
    RkeyHandle leave_for_later(const PackedRkey& key, int local_device = cuda::no_device);

    // Maps a key's memory now if that was left for later, or throws. Returns the key's best.
    UnpackedRkey& map_late(UnpackedRkey& rkey);

    // For a key that is mapped at its next use. It is too late for UCX to stage the data, so if the
    // mapping fails, the owner copies. Returns the key's best, or throws.
    UnpackedRkey& map_for_use(UnpackedRkey& rkey);

    // A short key does not hold its memory's newest id. For a key of this process's own, this gives
    // the token in full, or throws. It is set before the first key is unpacked.
    std::function<channel::AccessToken(const Grant&)> own_token_for;

    Cache& cache() { return *cache_; }

private:
    // Only while a key is being unpacked can UCX still stage the data.
    enum class Occasion : uint8_t { unpacking, transfer };

    RkeyHandle map_or_ask_owner(const PackedRkey& key, int local_device, Occasion occasion);
    RkeyHandle by_proxy(const PackedRkey& key, int local_device, bool may_be_mapped_later);

    channel::Channel& channel_;
    const channel::FailedPeers& failed_peers_;
    Fallbacks& fallbacks_;
    const std::shared_ptr<Cache> cache_;
    Mutex late_mutex_{
        LockRank::late_import}; // Held across an import, which has no time limit as a whole.
};

} // namespace ipcx::importer
