// CUDA lets no thread use a context while another resets or destroys it, and the program cannot
// know of ipcx's threads.
#pragma once

namespace ipcx::cuda {

// While it lives, no reset begins. It waits for one that has. A thread may nest these.
class ResetGuard {
public:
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
