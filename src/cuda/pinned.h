// The program's pinned host memory. Unlike GPU memory it may lose its mapping during a transfer,
// because the program, or UCX, may unregister it at any time. That waits for the work that has been
// submitted, but a kernel or a driver copy that is submitted meanwhile kills the context.
#pragma once

#include "cuda/context.h"
#include "cuda/stalls.h"

namespace ipcx::cuda {

// While it is held, the program unregisters nothing in the span. For one thread; never waits.
class PinnedHold {
public:
    explicit PinnedHold(Span span) noexcept;

    // False if such a call is under way.
    [[nodiscard]] bool is_held() const { return pass_.is_held(); }

    // Whether a kernel of the context, which is current, may read and write this part of the span.
    bool kernel_can_use(const Context& context, Span part) noexcept;

private:
    Span span_;
    FreeGate::Pass pass_;
    Span last_;
};

// Surrounds the program's cuMemHostUnregister. Waits for the holds on that memory with no limit,
// since they wait only for the driver, as that call would.
class Unregistering {
public:
    explicit Unregistering(uint64_t address) noexcept;

private:
    Stalling stalling_; // First, since whoever holds the driver may have yet to hold the memory.
    Span span_;
    FreeGate::Pass pass_;
};

} // namespace ipcx::cuda
