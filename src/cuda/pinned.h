// The program's pinned host memory. Unlike GPU memory it may lose its mapping during a transfer,
// because the program, or UCX, may unregister it at any time. That waits for kernels that have been
// launched, so what has to be kept apart from it is a check and the launch that follows.
#pragma once

#include "cuda/context.h"
#include "util/span.h"

namespace ipcx::cuda {

// While one exists, no cuMemHostUnregister of the program's begins. For one thread; never waits.
class PinnedHold {
public:
    // `context` is current.
    explicit PinnedHold(const Context& context) noexcept;
    PinnedHold(const PinnedHold&) = delete;
    PinnedHold& operator=(const PinnedHold&) = delete;
    ~PinnedHold();

    // Whether a kernel of the context may read and write these host addresses.
    bool kernel_can_use(Span span) noexcept;

private:
    CUcontext context_;
    bool is_sure_; // No such call is under way, and none can go unseen.
    Span last_;
};

// Surrounds the program's cuMemHostUnregister. Waits up to 2 s for the holds that exist.
class Unregistering {
public:
    Unregistering() noexcept;
    Unregistering(const Unregistering&) = delete;
    Unregistering& operator=(const Unregistering&) = delete;
    ~Unregistering();
};

} // namespace ipcx::cuda
