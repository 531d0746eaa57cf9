#pragma once

#include "util/mutex.h"

#include <atomic>
#include <thread>

namespace ipcx {

// For a lock that is taken for every transfer and seldom contended: half the cost of a mutex.
class IPCX_CAPABILITY SpinLock {
public:
    constexpr explicit SpinLock(LockRank rank) : order_(rank) {}

    bool try_lock() noexcept IPCX_TRY_ACQUIRE()
    {
        const bool is_taken = !held_.exchange(true, std::memory_order_acquire);
        if (is_taken) {
            order_.note_held(true);
        }
        return is_taken;
    }

    void unlock() noexcept IPCX_RELEASE()
    {
        order_.note_held(false);
        held_.store(false, std::memory_order_release);
    }

    void lock() noexcept IPCX_ACQUIRE()
    {
        order_.before_waiting();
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
    LockOrder order_;
};

} // namespace ipcx
