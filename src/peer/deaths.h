// Which peers have died, and who wants to hear of it.
#pragma once

#include "peer/identity.h"
#include "util/recent.h"

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

namespace ipcx::peer {

class Deaths {
public:
    void record(const Identity& peer)
    {
        const std::lock_guard lock(mutex_);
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
        const std::lock_guard lock(mutex_);
        return dead_.contains(peer);
    }

    // `notify` runs on the channel's thread, under this object's lock: it should only set a flag.
    void subscribe(const void* listener, std::function<void()> notify)
    {
        const std::lock_guard lock(mutex_);
        listeners_.emplace(listener, std::move(notify));
    }

    void unsubscribe(const void* listener)
    {
        const std::lock_guard lock(mutex_);
        listeners_.erase(listener);
    }

private:
    std::atomic<bool> has_any_{false}; // Spares each message the lock.
    mutable std::mutex mutex_;
    Recent<Identity, 4096> dead_;
    std::map<const void*, std::function<void()>> listeners_;
};

} // namespace ipcx::peer
