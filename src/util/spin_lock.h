// A lock for ipcx's fast paths.
#pragma once

#include "util/mutex.h"

#include <atomic>
#include <thread>

namespace ipcx {

// Replaces a Mutex where the lock is taken for every transfer and is seldom contended. A SpinLock
// costs half as much as a Mutex.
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

        // The lock's holder may share this core, so the waiting thread yields. In the end it
        // sleeps, because under some schedulers yielding does not let the holder run.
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
