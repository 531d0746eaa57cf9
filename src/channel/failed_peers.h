// Which peers have died, and who wants to hear of it.
#pragma once

#include "channel/identity.h"
#include "util/mutex.h"
#include "util/recent.h"

#include <atomic>
#include <functional>
#include <map>

namespace ipcx::channel {

// Remembers the last 4,096. For any thread; `record` and `subscribe` throw std::bad_alloc.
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

    // `notify` runs on the channel's thread, under this object's lock: it should only set a flag.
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
    std::atomic<bool> has_any_{false}; // Spares each message the lock.
    mutable Mutex mutex_{LockRank::failed_peers};
    Recent<Identity, 4096> dead_ IPCX_GUARDED_BY(mutex_);
    std::map<const void*, std::function<void()>> listeners_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::channel
