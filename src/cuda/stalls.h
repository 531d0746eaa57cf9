// A call that frees or unregisters memory, loads a module or sets a limit waits for the program's
// kernels, and stalls every other thread's copies meanwhile. One of those kernels may wait for a
// transfer, which then has to do without this process's GPU.
#pragma once

#include "cuda/free_gate.h"

namespace ipcx::cuda {

// Surrounds such a call. Waits up to 2 s for the holds that exist.
class Stalling {
public:
    explicit Stalling(bool stalls = true) noexcept;

private:
    FreeGate::Pass pass_;
};

// While it is held, no such call begins. Never waits.
class DriverHold {
public:
    explicit DriverHold(bool is_needed) noexcept;

    // False if it is needed, and such a call is under way.
    [[nodiscard]] bool is_held() const { return pass_.is_held(); }

private:
    FreeGate::Pass pass_;
};

} // namespace ipcx::cuda
