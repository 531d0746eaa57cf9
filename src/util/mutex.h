// Wraps the standard mutex, lock and condition variable, so that their use can be checked. The
// sanitizer builds check the order of locks (see lock_order.h), and Clang checks which lock guards
// which member (see thread_safety.h).
#pragma once

#include "util/clock.h"
#include "util/lock_order.h"
#include "util/thread_safety.h"

#include <condition_variable>
#include <mutex>

namespace ipcx {

// A std::mutex with a rank, which is its place in the order of locks.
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

    // The destructor has a body because Clang 14 ignores the annotation on a defaulted destructor.
    ~Lock() IPCX_RELEASE() {}

    void lock() IPCX_ACQUIRE() { lock_.lock(); }
    void unlock() IPCX_RELEASE() { lock_.unlock(); }

private:
    friend class ConditionVariable;

    std::unique_lock<Lockable> lock_;
};

// A std::condition_variable that waits with a Lock on a Mutex.
class ConditionVariable {
public:
    void notify_all() noexcept { native_.notify_all(); }

    // Waits until a notification or the deadline, or perhaps less. A deadline of Time::max() means
    // no time limit.
    void wait_once(Lock<Mutex>& lock, Time deadline)
    {
        std::unique_lock native(lock.lock_.mutex()->native_, std::adopt_lock);
        // When built for glibc 2.28, libstdc++ converts a deadline to the system clock, and
        // Time::max() would overflow in that conversion.
        if (deadline == Time::max()) {
            native_.wait(native);
        } else {
            native_.wait_until(native, deadline);
        }
        native.release();
    }

    // Waits until `is_ready` returns true. Returns false if the deadline comes first.
    template <typename Predicate>
    bool wait_until(Lock<Mutex>& lock, Time deadline,
                    Predicate is_ready) IPCX_NO_THREAD_SAFETY_ANALYSIS
    {
        while (!is_ready()) {
            if (Clock::now() >= deadline) {
                return false;
            }
            wait_once(lock, deadline);
        }
        return true;
    }

private:
    std::condition_variable native_;
};

} // namespace ipcx
