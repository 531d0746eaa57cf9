// simcuda's controls, for tests that also run on a real driver. See simcuda/control.h.
#pragma once

#include "simcuda/control.h"

#include <functional>
#include <iosfwd>

#define SKIP_UNLESS_SIMCUDA()                                                                      \
    if (!::ipcx::test::on_simcuda())                                                               \
    GTEST_SKIP() << "needs simcuda"

namespace simcuda {
std::ostream& operator<<(std::ostream& stream, const Resources& resources);
}

namespace ipcx::test {

// Initialises nothing, so the parent may ask too.
bool on_simcuda();

// On a real driver, all but inside_driver throw.
namespace simulator {

void inject(const simcuda::Fault& fault);
void clear_faults();
simcuda::FiredFaults fired_faults();
void fail_work(unsigned nth = 1, CUresult result = CUDA_ERROR_LAUNCH_FAILED);
uint64_t call_count(const char* call = nullptr);
uint64_t take_widest_grid();
simcuda::Resources resources();
void remove_idle_machines();
bool inside_driver();

class ScopedHook {
public:
    using Action = std::function<void(const char* call)>;

    ScopedHook(const char* call, simcuda::Moment moment, Action action);
    ScopedHook(const ScopedHook&) = delete;
    ScopedHook& operator=(const ScopedHook&) = delete;
    ~ScopedHook();

private:
    Action action_;
    uint64_t id_;
};

class PausedStreams {
public:
    PausedStreams();
    PausedStreams(const PausedStreams&) = delete;
    PausedStreams& operator=(const PausedStreams&) = delete;
    ~PausedStreams();
};

} // namespace simulator
} // namespace ipcx::test
