// The program's pinned host memory. Unlike GPU memory it may lose its mapping during a transfer,
// because the program, or UCX, may unregister it at any time. That waits only for what has been
// submitted in the context that registered it, and any other copy kills its context.
#pragma once

#include "cuda/context.h"
#include "cuda/stalls.h"

#include <optional>

namespace ipcx::cuda {

// A span in which the program unregisters nothing. For one thread at a time; never waits.
class PinnedHold {
public:
    // Widens the span. Returns false instead if some of the wider one is being unregistered.
    [[nodiscard]] bool add(Span part) noexcept;
    void release() noexcept { pass_.reset(); }
    [[nodiscard]] bool is_held() const { return pass_.has_value(); }

    // Whether a kernel of the context, which is current, may read and write this part of the span.
    bool kernel_can_use(const Context& context, Span part) noexcept;

private:
    Span span_;
    std::optional<FreeGate::Pass> pass_;
    Span last_;
};

// Surrounds the program's cuMemHostUnregister. Waits up to 10 s for the holds on that memory.
class Unregistering {
public:
    explicit Unregistering(uint64_t address) noexcept;

private:
    Stalling stalling_; // First, since whoever holds the driver may have yet to hold the memory.
    Span span_;
    FreeGate::Pass pass_;
};

} // namespace ipcx::cuda
