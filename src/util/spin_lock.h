#pragma once

#include <atomic>
#include <thread>

namespace ipcx {

// For a lock that is taken for every transfer and seldom contended: half the cost of a mutex.
class SpinLock {
public:
    bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
    void unlock() noexcept { held_.store(false, std::memory_order_release); }

    void lock() noexcept
    {
        // The holder may share this core, also under a scheduler for which yielding is not enough.
        for (unsigned tries = 1; !try_lock(); ++tries) {
            if (tries < 100) {
                std::this_thread::yield();
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds(20));
            }
        }
    }

private:
    std::atomic<bool> held_{false};
};

} // namespace ipcx
