#include "copy/alarm.h"

#include "util/status.h"

#include <pthread.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <map>
#include <mutex>

namespace ipcx::copy {
namespace {

constexpr Duration at_once = std::chrono::nanoseconds(1);
constexpr Duration never = Duration::zero();

struct Registry {
    std::mutex mutex;
    std::map<void*, Alarm*> alarms;
    uintptr_t last_token = 0;
};

// Never destroyed: the driver's thread may ring at exit.
Registry& registry()
{
    static Registry* const all = [] {
        const auto unlock = [] { registry().mutex.unlock(); };
        pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
        return new Registry;
    }();
    return *all;
}

} // namespace

Alarm::Alarm() : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC))
{
    if (!timer_) {
        throw system_error(Status::no_memory, "timerfd_create");
    }
    const std::lock_guard lock(registry().mutex);
    token_ = reinterpret_cast<void*>(++registry().last_token);
    registry().alarms.emplace(token_, this);
}

Alarm::~Alarm()
{
    const std::lock_guard lock(registry().mutex);
    registry().alarms.erase(token_);
}

void Alarm::silence()
{
    const std::lock_guard lock(registry().mutex);
    if (std::exchange(running_, false)) {
        set_locked(never);
    }
    rung_ = false;
}

void Alarm::set(Time when)
{
    const std::lock_guard lock(registry().mutex);
    if (!rung_ && when != Time::max()) {
        running_ = true;
        set_locked(std::max(when - Clock::now(), at_once));
    }
}

void Alarm::ring(void* token)
{
    const std::lock_guard lock(registry().mutex);
    if (const auto found = registry().alarms.find(token); found != registry().alarms.end()) {
        Alarm& alarm = *found->second;
        alarm.rung_ = alarm.running_ = true;
        alarm.set_locked(at_once);
    }
}

void Alarm::set_locked(Duration from_now) const
{
    const auto whole = std::chrono::duration_cast<std::chrono::seconds>(from_now);
    itimerspec time{};
    time.it_value.tv_sec = whole.count();
    time.it_value.tv_nsec = std::chrono::nanoseconds(from_now - whole).count();
    timerfd_settime(timer_.get(), 0, &time, nullptr);
}

} // namespace ipcx::copy
