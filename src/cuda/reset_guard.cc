#include "cuda/reset_guard.h"

#include "util/clock.h"

#include <atomic>
#include <thread>

namespace ipcx::cuda {
namespace {

using namespace std::chrono_literals;

// This is no lock, and has no place in the order of locks: a guard waits only for a reset that has
// begun, and a reset takes none of ipcx's locks.
constexpr int resetting = -1;
std::atomic<int> guards{0};

thread_local unsigned depth = 0;

} // namespace

ResetGuard::ResetGuard() noexcept
{
    if (depth++ != 0) {
        return;
    }
    for (int seen = guards; seen == resetting || !guards.compare_exchange_weak(seen, seen + 1);
         seen = guards) {
        if (seen == resetting) {
            std::this_thread::sleep_for(100us);
        }
    }
}

ResetGuard::~ResetGuard()
{
    if (--depth == 0) {
        --guards;
    }
}

Resetting::Resetting() noexcept
{
    if (depth++ != 0) {
        return;
    }
    for (const Time deadline = Clock::now() + 2s; !has_begun_ && Clock::now() < deadline;
         std::this_thread::yield()) {
        int none = 0;
        has_begun_ = guards.compare_exchange_strong(none, resetting);
    }
}

Resetting::~Resetting()
{
    --depth;
    if (has_begun_) {
        guards = 0;
    }
}

} // namespace ipcx::cuda
