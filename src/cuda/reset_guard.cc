#include "cuda/reset_guard.h"

#include <chrono>
#include <shared_mutex>

namespace ipcx::cuda {
namespace {

std::shared_timed_mutex mutex;
static_assert(std::is_trivially_destructible_v<std::shared_timed_mutex>, "threads outlive exit");

thread_local unsigned depth = 0;

} // namespace

ResetGuard::ResetGuard() noexcept
{
    if (depth++ == 0) {
        mutex.lock_shared();
    }
}

ResetGuard::~ResetGuard()
{
    if (--depth == 0) {
        mutex.unlock_shared();
    }
}

// By the system clock, because ThreadSanitizer does not know the call for the steady one.
Resetting::Resetting() noexcept
    : locked_(depth++ == 0 &&
              mutex.try_lock_until(std::chrono::system_clock::now() + std::chrono::seconds(2)))
{
}

Resetting::~Resetting()
{
    --depth;
    if (locked_) {
        mutex.unlock();
    }
}

} // namespace ipcx::cuda
