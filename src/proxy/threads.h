// The proxy's threads: the one that copies for peers, and the one that maps keys in the background.
#pragma once

#include "util/mutex.h"

#include <atomic>
#include <functional>
#include <list>
#include <thread>

namespace ipcx::proxy {

// The thread that maps keys sleeps no longer than this without a look at `are_stopped`.
inline constexpr Duration longest_sleep = std::chrono::milliseconds(10);

// After this long without use, a slot is freed.
inline constexpr Duration longest_idle = std::chrono::milliseconds(250);

// Owns the threads. For any thread.
class Threads {
public:
    Threads() = default;
    Threads(const Threads&) = delete;
    Threads& operator=(const Threads&) = delete;
    ~Threads() { stop(Time::max()); }

    // Throws if there is no thread to be had, or after `stop`. `body` must not.
    void start(const char* name, std::function<void()> body);

    [[nodiscard]] bool are_stopped() const { return stopped_; }
    // Throws Status::canceled after `stop`.
    void require_running() const;

    // Waits until all have ended, or the deadline.
    void stop(Time deadline) noexcept;

private:
    struct Thread {
        std::thread thread;
        bool has_ended = false;
    };

    void join_ended() IPCX_REQUIRES(mutex_);

    std::atomic<bool> stopped_{false};
    Mutex mutex_{LockRank::proxy_threads};
    ConditionVariable changed_;
    std::list<Thread> threads_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
