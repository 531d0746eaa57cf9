// The record of the peer processes that have died.
#pragma once

#include "channel/identity.h"
#include "util/mutex.h"
#include "util/recent.h"

#include <atomic>
#include <functional>
#include <map>

namespace ipcx::channel {

// Answers whether a peer has died, and reports each new death to the callbacks given to
// `subscribe`. It remembers the last 4,096 dead peers. Any thread may call this class. `record` and
// `subscribe` can throw std::bad_alloc.
class FailedPeers {
public:
    void record(const Identity& peer)
    {
        const Lock lock(mutex_);
        has_any_ = true;
        if (dead_.add(peer)) {
            for (const auto& [listener, notify] : listeners_) {
                notify();
            }
        }
    }

    [[nodiscard]] bool contains(const Identity& peer) const
    {
        if (!has_any_) {
            return false;
        }
        const Lock lock(mutex_);
        return dead_.contains(peer);
    }

    // Has `notify` called for each new death, until `unsubscribe` is called with the same
    // `listener`. `notify` is called by the channel's reader (see channel.h) under this object's
    // lock, so it should only set a flag.
    void subscribe(const void* listener, std::function<void()> notify)
    {
        const Lock lock(mutex_);
        listeners_.emplace(listener, std::move(notify));
    }

    void unsubscribe(const void* listener)
    {
        const Lock lock(mutex_);
        listeners_.erase(listener);
    }

private:
    // False until a peer has died. The flag lets `contains` skip the lock, which each UCX message
    // would otherwise pay for.
    std::atomic<bool> has_any_{false};

    mutable Mutex mutex_{LockRank::failed_peers};
    Recent<Identity, 4096> dead_ IPCX_GUARDED_BY(mutex_);
    std::map<const void*, std::function<void()>> listeners_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::channel
