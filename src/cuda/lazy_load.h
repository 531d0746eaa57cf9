// The driver loads a kernel at its first use. That call returns at once, but all later work of the
// context, copies included, then follows all earlier work: perhaps a kernel that waits for a copy.
#pragma once

#include "cuda/stream.h"

namespace ipcx::cuda {

// Owns an event, and a stream that never has work. For any thread, with the context current; throws
// if the driver refuses.
class LazyLoadProbe {
public:
    explicit LazyLoadProbe(const Context& context);
    LazyLoadProbe(const LazyLoadProbe&) = delete;
    LazyLoadProbe& operator=(const LazyLoadProbe&) = delete;
    ~LazyLoadProbe();

    // Whether work that is submitted now would wait for such a load. It takes 2 us of CPU time.
    [[nodiscard]] bool is_pending();

private:
    Context context_;
    Stream stream_;
    CUevent event_ = nullptr;
};

} // namespace ipcx::cuda
