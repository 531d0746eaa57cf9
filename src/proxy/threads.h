// The threads that copy for a peer, or have a peer copy. Each ends by itself when it has been idle.
#pragma once

#include "util/mutex.h"

#include <atomic>
#include <functional>
#include <list>
#include <thread>

namespace ipcx::proxy {

// A thread that has just had work looks for more this long before it sleeps, since waking it takes
// longer than a small copy.
inline constexpr Duration longest_spin = std::chrono::microseconds(200);

// No thread sleeps longer than this without a look at `are_stopped`.
inline constexpr Duration longest_sleep = std::chrono::milliseconds(10);

// After this long without work, a link is closed, and a slot freed.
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

    [[nodiscard]] size_t count() const { return count_; }
    // Or until `stop`.
    void sleep_for(Duration time) const;

    // Waits until all have ended, or the deadline.
    void stop(Time deadline) noexcept;

private:
    struct Thread {
        std::thread thread;
        bool has_ended = false;
    };

    void join_ended() IPCX_REQUIRES(mutex_);

    std::atomic<bool> stopped_{false};
    std::atomic<size_t> count_{0};
    Mutex mutex_{LockRank::proxy_threads};
    ConditionVariable changed_;
    std::list<Thread> threads_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
