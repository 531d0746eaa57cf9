// Keeps ipcx's use of a context apart from the program's resets. A reset here is any call that
// resets or destroys a context. CUDA lets no thread use a context during its reset, and the program
// cannot ensure that, because it does not know of ipcx's threads.
#pragma once

#include "cuda/patch.h"

namespace ipcx::cuda {

// Holds back the program's resets while this object lives, up to the time limit of Resetting. The
// constructor waits for the end of a reset that has begun. A thread may nest ResetGuards.
class ResetGuard {
public:
    // Requests the patch that intercepts the driver's resets, and returns whether that patch is
    // still being made. A ResetGuard holds nothing back until the patch is in place, so background
    // work that can wait should do so while the result is true.
    static bool is_being_prepared() { return request(Patch::resets) == PatchState::under_way; }

    ResetGuard() noexcept;
    ResetGuard(const ResetGuard&) = delete;
    ResetGuard& operator=(const ResetGuard&) = delete;
    ~ResetGuard();
};

// Announces one of the program's resets, so that new ResetGuards wait until it has ended. The
// constructor waits for the existing ResetGuards to go. After two seconds it gives up and holds
// nothing back, because a guarded thread may be closing a mapping. Closing waits for the running
// kernels, and those may end only with the reset.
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
