// CUDA lets no thread use a context while another resets or destroys it, and the program cannot
// know of ipcx's threads.
#pragma once

#include "cuda/patch.h"

namespace ipcx::cuda {

// While it lives, no reset begins. It waits for one that has. A thread may nest these.
class ResetGuard {
public:
    // A guard keeps nothing back until the driver's resets are patched. This requests the patch,
    // and returns whether it is under way. Background work that can wait had better do so
    // meanwhile.
    static bool is_being_prepared() { return request(Patch::resets) == PatchState::under_way; }

    ResetGuard() noexcept;
    ResetGuard(const ResetGuard&) = delete;
    ResetGuard& operator=(const ResetGuard&) = delete;
    ~ResetGuard();
};

// Around a reset. Waits up to two seconds for the guards to go, since a close that waits for a
// kernel may end only with the reset.
class Resetting {
public:
    Resetting() noexcept;
    Resetting(const Resetting&) = delete;
    Resetting& operator=(const Resetting&) = delete;
    ~Resetting();

private:
    bool has_begun_ = false;
};

} // namespace ipcx::cuda
