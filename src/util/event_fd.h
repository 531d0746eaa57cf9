#pragma once

#include "util/descriptor.h"
#include "util/status.h"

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

    void signal() const noexcept { eventfd_write(descriptor(), 1); }

    void clear() const noexcept
    {
        eventfd_t count = 0;
        eventfd_read(descriptor(), &count);
    }

private:
    Descriptor descriptor_;
};

} // namespace ipcx
