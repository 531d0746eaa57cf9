// The program's pinned host memory. Unlike GPU memory it may lose its mapping during a transfer,
// because the program, or UCX, may unregister it at any time. That waits only for what has been
// submitted in the context that registered it, and any other copy kills its context.
#pragma once

#include "cuda/context.h"
#include "cuda/free_gate.h"
#include "cuda/patch.h"

#include <optional>

namespace ipcx::cuda {

// A span in which the program unregisters nothing. For one thread at a time; never waits.
class PinnedHold {
public:
    // A hold keeps nothing back until cuMemHostUnregister is patched, and until the calls have
    // ended that began before that. The first call of either function requests the patch.
    static bool is_patched() { return request(Patch::host_unregister) == PatchState::in_place; }
    static bool is_effective() { return is_patched() && has_no_unseen_call; }

    // A copy that began with the patch in place has ended. An unseen call that waits for a kernel
    // stalls every copy, so none is left.
    static void note_copy_after_patch() { has_no_unseen_call = true; }

    // Widens the span. Returns false instead if some of the wider one is being unregistered.
    [[nodiscard]] bool add(Span part) noexcept;
    void release() noexcept { pass_.reset(); }
    [[nodiscard]] bool is_held() const { return pass_.has_value(); }

    // Whether a kernel of the context, which is current, may read and write this part of the span.
    bool kernel_can_use(const Context& context, Span part) noexcept;

private:
    static inline std::atomic<bool> has_no_unseen_call{false};

    Span span_;
    std::optional<FreeGate::Pass> pass_;
    Span last_;
};

// Surrounds the program's cuMemHostUnregister. While it lives, no new hold covers that memory.
class Unregistering {
public:
    explicit Unregistering(uint64_t address) noexcept;

    // Returns whether the earlier holds on that memory have gone.
    [[nodiscard]] bool wait_for_copies(Duration limit) const noexcept
    {
        return pass_.wait_until_clear(Clock::now() + limit);
    }

private:
    Span span_;
    FreeGate::Pass pass_;
};

} // namespace ipcx::cuda
