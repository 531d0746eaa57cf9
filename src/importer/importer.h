// This process's part in sharing GPU memory as the one that maps it.
#pragma once

#include "channel/failed_peers.h"
#include "importer/cache.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::importer {

// Whether the driver could not map the last key that this thread has unpacked.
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

    Cache& cache() { return *cache_; }

private:
    channel::Channel& channel_;
    const channel::FailedPeers& failed_peers_;
    Fallbacks& fallbacks_;
    const std::shared_ptr<Cache> cache_;
};

} // namespace ipcx::importer
