#include "importer/reclaimer.h"

#include "util/log.h"
#include "util/thread.h"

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
    ++wakes_;
    changed_.notify_all();
}

void Reclaimer::drain(const std::vector<RegionPtr>& regions, const Ack& ack)
{
    const Lock lock(mutex_);
    ++wakes_;
    changed_.notify_all();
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

bool Reclaimer::pause(Time deadline)
{
    Lock lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
    return changed_.wait_until(lock, deadline,
                               [&]() IPCX_REQUIRES(mutex_) { return working_ == 0; });
}

void Reclaimer::stop()
{
    pause(Clock::now());
    Lock lock(mutex_);
    std::map<int, std::thread> threads = std::exchange(threads_, {});
    const std::list<Draining> dropped = std::exchange(drains_, {});
    lock.unlock();
    for (auto& [device, thread] : threads) {
        if (thread.joinable()) {
            thread.join();
        }
    }
}

void Reclaimer::start_thread_for(int device)
{
    const Lock lock(mutex_);
    if (!stopped_ && !threads_[device].joinable()) {
        threads_[device] = start_background_thread(
            device == cuda::no_device ? "ipcx-reclaim" : "ipcx-close", [=, this] { run(device); });
    }
}

void Reclaimer::run(int device) noexcept
{
    Duration pause = first_pause;
    Time next = Time::max();
    uint64_t seen_wakes = 0;
    Lock lock(mutex_);
    for (;;) {
        const bool was_woken = changed_.wait_until(
            lock, next, [&]() IPCX_REQUIRES(mutex_) { return stopped_ || wakes_ != seen_wakes; });
        if (stopped_) {
            return;
        }
        pause = was_woken ? first_pause : std::min(2 * pause, longest_pause);
        seen_wakes = wakes_;
        ++working_;
        lock.unlock();

        try {
            bool waits = close_due(device);
            next = Time::max();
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
            next = waits ? std::min(next, Clock::now() + pause) : next;
        } catch (...) {
            IPCX_LOG(debug, "closing mappings later: %s", current_error().what());
            next = Clock::now() + longest_pause;
        }

        lock.lock();
        --working_;
        changed_.notify_all();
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
