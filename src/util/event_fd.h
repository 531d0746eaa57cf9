#pragma once

#include "util/descriptor.h"
#include "util/status.h"

#include <atomic>
#include <sys/eventfd.h>

namespace ipcx {

// A descriptor that is readable from a `signal` until the next `clear`. For any thread.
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
        is_signalled_ = true; // Second, so that a race leaves a needless wake-up and no more.
    }

    // Makes no system call if there is nothing to clear, since UCP arms a worker under its lock.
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
