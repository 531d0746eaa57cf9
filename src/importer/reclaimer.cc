#include "importer/reclaimer.h"

#include "util/log.h"

#include <algorithm>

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

void Reclaimer::wake() noexcept
{
    const Lock lock(mutex_);
    wake_threads();
}

void Reclaimer::drain(const std::vector<RegionPtr>& regions, const Ack& ack)
{
    const Lock lock(mutex_);
    wake_threads();
    for (const RegionPtr& region : regions) {
        if (!stopped_) {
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
    Lock lock(mutex_);
    stopped_ = true;
    Threads* const threads = &threads_; // The map does not change once `stopped_` is set.
    lock.unlock();
    // The first round does not wait, so that a thread that is stuck keeps no other one running.
    for (const Time limit : {Clock::now(), deadline}) {
        for (auto& [device, thread] : *threads) {
            thread.stop(limit);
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

void Reclaimer::start_thread_for(int device)
{
    const Lock lock(mutex_);
    if (stopped_ || threads_.contains(device)) {
        return;
    }
    const char* const name = device == cuda::no_device ? "ipcx-reclaim" : "ipcx-close";
    // The pause doubles with each step, and starts over when the thread has been woken.
    const auto step = [this, device, pause = first_pause, seen_wakes = uint64_t{0}]() mutable {
        const uint64_t before = std::exchange(seen_wakes, wakes_.load());
        pause = seen_wakes != before ? first_pause : std::min(2 * pause, longest_pause);
        return work(device, pause);
    };
    Threads started; // A thread that fails to start must not get into `threads_`.
    started.try_emplace(device, name, LockRank::reclaimer_thread, step).first->second.wake();
    threads_.merge(started);
}

void Reclaimer::wake_threads() noexcept
{
    ++wakes_;
    if (!stopped_) {
        for (auto& [device, thread] : threads_) {
            thread.wake(); // This cannot throw, since the thread runs and has not been stopped.
        }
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
                start_thread_for(each);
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
        if (region->handle_type() != HandleType::vmm && cuda::ResetGuard::is_being_prepared()) {
            waits = true;
            continue;
        }
        // The return of a lent pointer wakes the threads.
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
