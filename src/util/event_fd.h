// An eventfd, with which one thread wakes another that waits in poll or epoll.
#pragma once

#include "util/descriptor.h"
#include "util/status.h"

#include <atomic>
#include <sys/eventfd.h>

namespace ipcx {

// Provides a descriptor that is readable from a call of `signal` until the next call of `clear`.
// Any thread may call an EventFd.
class EventFd {
public:
    EventFd() : descriptor_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC))
    {
        if (!descriptor_) {
            throw system_error(Status::no_memory, "eventfd");
        }
    }

    [[nodiscard]] int descriptor() const { return descriptor_.get(); }

    void signal() const noexcept
    {
        eventfd_write(descriptor(), 1);

        // The flag is set after the write, so that a race with `clear` causes at worst a needless
        // wake-up.
        is_signalled_ = true;
    }

    // Makes the descriptor unreadable again. This function makes no system call if there is nothing
    // to clear, because UCP holds a worker's lock while it arms the worker.
    void clear() const noexcept
    {
        if (is_signalled_ && is_signalled_.exchange(false)) {
            eventfd_t count = 0;
            eventfd_read(descriptor(), &count);
        }
    }

private:
    Descriptor descriptor_;
    mutable std::atomic<bool> is_signalled_{false};
};

} // namespace ipcx
