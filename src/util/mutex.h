// The standard mutex, lock and condition variable, with a rank and with Clang's annotations.
#pragma once

#include "util/clock.h"
#include "util/lock_order.h"
#include "util/thread_safety.h"

#include <condition_variable>
#include <mutex>

namespace ipcx {

class IPCX_CAPABILITY Mutex {
public:
    constexpr explicit Mutex(LockRank rank) : order_(rank) {}

    void lock() IPCX_ACQUIRE()
    {
        order_.before_waiting();
        native_.lock();
        order_.note_held(true);
    }

    bool try_lock() IPCX_TRY_ACQUIRE()
    {
        const bool is_taken = native_.try_lock();
        if (is_taken) {
            order_.note_held(true);
        }
        return is_taken;
    }

    void unlock() IPCX_RELEASE()
    {
        order_.note_held(false);
        native_.unlock();
    }

private:
    friend class ConditionVariable;

    std::mutex native_;
    LockOrder order_;
};

// Holds a Mutex or a SpinLock until the end of its scope, as std::unique_lock does.
template <typename Lockable>
class IPCX_SCOPED_CAPABILITY Lock {
public:
    explicit Lock(Lockable& mutex) IPCX_ACQUIRE(mutex) : lock_(mutex) {}
    Lock(Lockable& mutex, std::adopt_lock_t tag) IPCX_REQUIRES(mutex) : lock_(mutex, tag) {}
    Lock(Lockable& mutex, std::defer_lock_t tag) IPCX_EXCLUDES(mutex) : lock_(mutex, tag) {}
    ~Lock() IPCX_RELEASE() {} // Clang 14 ignores the annotation on a defaulted one.

    void lock() IPCX_ACQUIRE() { lock_.lock(); }
    void unlock() IPCX_RELEASE() { lock_.unlock(); }

private:
    friend class ConditionVariable;

    std::unique_lock<Lockable> lock_;
};

class ConditionVariable {
public:
    void notify_all() noexcept { native_.notify_all(); }

    // Returns false if the deadline came first. Time::max() is no deadline.
    template <typename Predicate>
    bool wait_until(Lock<Mutex>& lock, Time deadline, Predicate is_ready)
    {
        std::unique_lock native(lock.lock_.mutex()->native_, std::adopt_lock);
        bool was_ready = true;
        // Built for glibc 2.28, libstdc++ converts to the system clock, where that would overflow.
        if (deadline == Time::max()) {
            native_.wait(native, is_ready);
        } else {
            was_ready = native_.wait_until(native, deadline, is_ready);
        }
        native.release();
        return was_ready;
    }

private:
    std::condition_variable native_;
};

} // namespace ipcx
