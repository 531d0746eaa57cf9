// Keeps the program's pinned host memory registered while ipcx copies it.
//
// Unlike GPU memory, pinned memory may become inaccessible to the GPU during a transfer, because
// the program, or UCX, may unregister it at any time. cuMemHostUnregister waits only for the work
// that has been submitted in the context that registered the memory. A copy of that memory that is
// submitted later, or in another context, kills the context in which it runs.
#pragma once

#include "cuda/context.h"
#include "cuda/free_gate.h"
#include "cuda/patch.h"

#include <optional>

namespace ipcx::cuda {

// Holds back the program's calls of cuMemHostUnregister for one span of host memory. One thread at
// a time may use a PinnedHold, and no member waits.
class PinnedHold {
public:
    // `is_patched` returns whether ipcx intercepts cuMemHostUnregister. A call of
    // cuMemHostUnregister that began before the patch is "unseen", and no PinnedHold holds that
    // call back. `is_effective` returns whether the patch is in place and all unseen calls are
    // known to have ended. A PinnedHold can be relied on only from then on. The first call of
    // either function requests the patch.
    static bool is_patched() { return request(Patch::host_unregister) == PatchState::in_place; }
    static bool is_effective() { return is_patched() && has_no_unseen_call; }

    // Records that a copy has ended which began with the patch in place. That proves that no unseen
    // call of cuMemHostUnregister is left, because such a call stalls every copy while it waits for
    // a kernel.
    static void note_copy_after_patch() { has_no_unseen_call = true; }

    // Widens the held span to cover `part`. If some of the wider span is being unregistered,
    // returns false and leaves the held span as it was.
    [[nodiscard]] bool add(Span part) noexcept;
    void release() noexcept { pass_.reset(); }
    [[nodiscard]] bool is_held() const { return pass_.has_value(); }

    // Whether a kernel of `context` may read and write `part`. The context must be current, and
    // `part` must lie in the held span.
    bool kernel_can_use(const Context& context, Span part) noexcept;

private:
    static inline std::atomic<bool> has_no_unseen_call{false};

    Span span_;
    std::optional<FreeGate::Pass> pass_;
    Span last_;
};

// Announces one of the program's calls of cuMemHostUnregister. While an Unregistering lives, no
// PinnedHold can be widened to cover the memory that is registered at `address`.
class Unregistering {
public:
    explicit Unregistering(uint64_t address) noexcept;

    // Waits up to `limit` until no PinnedHold covers the memory that is being unregistered. Returns
    // whether none does.
    [[nodiscard]] bool wait_for_copies(Duration limit) const noexcept
    {
        return pass_.wait_until_clear(Clock::now() + limit);
    }

private:
    Span span_;
    FreeGate::Pass pass_;
};

} // namespace ipcx::cuda
