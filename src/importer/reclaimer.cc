#include "importer/reclaimer.h"

#include "util/log.h"

#include <algorithm>
#include <thread>

namespace ipcx::importer {
namespace {

using namespace std::chrono_literals;

// Nothing signals the end of a copy, so it is polled for.
constexpr Duration first_pause = 50us;
constexpr Duration longest_pause = 20ms;

} // namespace

Reclaimer::Reclaimer(RegionTable& table, DeferredClose& deferred_close, Pools& pools)
    : table_(table), deferred_close_(deferred_close), pools_(pools)
{
}

Reclaimer::~Reclaimer()
{
    stop();
}

void Reclaimer::start()
{
    if (!is_started_ && !main_.is_stopped()) {
        main_.wake();
        is_started_ = true;
    }
}

void Reclaimer::wake() noexcept
{
    ++wakes_;
    try {
        if (is_started_) {
            main_.wake();
        }
    } catch (...) {
        IPCX_LOG(debug, "closing no more mappings: %s", current_error().what());
    }
}

void Reclaimer::drain(const std::vector<RegionPtr>& regions, const Ack& ack)
{
    const Lock lock(mutex_);
    wake();
    for (const RegionPtr& region : regions) {
        if (!main_.is_stopped()) {
            drains_.push_back({region, ack});
        }
    }
}

bool Reclaimer::close_now(const RegionPtr& region, Time deadline) noexcept
{
    for (Duration pause = first_pause; !table_.try_close(region);
         pause = std::min(2 * pause, longest_pause)) {
        if (region->has_lent_pointers() || Clock::now() >= deadline) {
            return false;
        }
        std::this_thread::sleep_for(pause);
    }
    if (region->handle_type() == HandleType::pool) {
        wake(); // Its pool may be unused now.
    }
    return true;
}

void Reclaimer::pause(Time deadline)
{
    // The first round does not wait, so that a task that is stuck keeps no other one running.
    for (const Time limit : {Clock::now(), deadline}) {
        main_.stop(limit);
        Lock lock(mutex_);
        auto* const tasks = &by_device_; // The map no longer changes.
        lock.unlock();
        for (auto& [device, task] : *tasks) {
            task.stop(limit);
        }
    }
}

void Reclaimer::stop()
{
    pause(Time::max());
    std::list<Draining> dropped; // Their acks are sent after the lock is released.
    const Lock lock(mutex_);
    dropped.swap(drains_);
}

// The pause doubles with each step, and starts over when the reclaimer has been woken.
std::function<Time()> Reclaimer::step_for(int device)
{
    return [this, device, pause = first_pause, seen_wakes = uint64_t{0}]() mutable {
        const uint64_t before = std::exchange(seen_wakes, wakes_.load());
        pause = seen_wakes != before ? first_pause : std::min(2 * pause, longest_pause);
        return work(device, pause);
    };
}

void Reclaimer::wake_task_of(int device)
{
    const Lock lock(mutex_);
    if (!main_.is_stopped()) {
        by_device_.try_emplace(device, step_for(device)).first->second.wake();
    }
}

Time Reclaimer::work(int device, Duration pause) noexcept
{
    try {
        bool waits = close_due(device);
        Time next = Time::max();
        if (device == cuda::no_device) {
            waits = poll_drains() || waits;
            next = std::min(pools_.sweep(Pools::linger), deferred_close_.poll());
            if (table_.consume_wakeup()) {
                wake();
            }
            for (const int each : table_.devices_with_due()) {
                wake_task_of(each);
            }
        }
        return waits ? std::min(next, Clock::now() + pause) : next;
    } catch (...) {
        IPCX_LOG(debug, "closing mappings later: %s", current_error().what());
        return Clock::now() + longest_pause;
    }
}

bool Reclaimer::close_due(int device)
{
    bool waits = false;
    for (const RegionPtr& region : table_.due(device)) {
        // Only VMM is closed without a context.
        if (region->handle_type() != HandleType::vmm && cuda::ContextScope::is_being_prepared()) {
            waits = true;
            continue;
        }
        // The return of a lent pointer wakes the reclaimer.
        waits = (!table_.try_close(region) && !region->has_lent_pointers()) || waits;
    }
    return waits;
}

bool Reclaimer::poll_drains()
{
    std::list<Draining> ended; // Their acks are sent after the lock is released.
    const Lock lock(mutex_);
    for (auto next = drains_.begin(); next != drains_.end();) {
        if (const auto each = next++; each->region->has_drained(each->drain)) {
            ended.splice(ended.end(), drains_, each);
        }
    }
    return !drains_.empty();
}

} // namespace ipcx::importer
