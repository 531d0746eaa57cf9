#include "memory/reclaimer.h"

#include "util/log.h"
#include "util/thread.h"

#include <algorithm>
#include <bit>

namespace ipcx::memory {
namespace {

using namespace std::chrono_literals;

// Nothing signals the end of a copy, so it is polled for.
constexpr Duration first_pause = 50us;
constexpr Duration longest_pause = 20ms;

std::optional<Time> earlier(std::optional<Time> one, std::optional<Time> other)
{
    return one && other ? std::min(one, other) : std::max(one, other);
}

} // namespace

Reclaimer::Reclaimer(RegionTable& table, Pools& pools) : table_(table), pools_(pools) {}

Reclaimer::~Reclaimer()
{
    stop();
}

void Reclaimer::start(std::function<std::optional<Time>()> chore)
{
    const std::lock_guard lock(mutex_);
    if (!chore_) {
        chore_ = std::move(chore);
    }
    if (!stopped_) {
        closer_for(cuda::no_device);
    }
}

void Reclaimer::wake()
{
    const std::lock_guard lock(mutex_);
    for (auto& [device, closer] : closers_) {
        closer.woken = true;
    }
    changed_.notify_all();
}

void Reclaimer::close_soon(std::vector<Revoked> revoked, const Ack& ack)
{
    if (revoked.empty()) {
        return;
    }
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
    for (Revoked& each : revoked) {
        const int device = each.region->kind() == Kind::legacy
                               ? std::countr_zero(each.region->devices())
                               : cuda::no_device;
        if (!stopped_) {
            closer_for(device).new_jobs.push_back({std::move(each), ack, true});
        }
    }
}

void Reclaimer::drain(const std::vector<std::shared_ptr<Region>>& regions, const Ack& ack)
{
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
    for (const std::shared_ptr<Region>& region : regions) {
        if (!stopped_) {
            closer_for(cuda::no_device).new_jobs.push_back({{region, {}}, ack, false});
        }
    }
}

bool Reclaimer::close_now(const Revoked& revoked, Time deadline)
{
    Job job{revoked, nullptr, true};
    for (Duration pause = first_pause; !attempt(job); pause = std::min(2 * pause, longest_pause)) {
        if (revoked.region->has_lent_pointers() || Clock::now() >= deadline) {
            return false;
        }
        std::this_thread::sleep_for(pause);
    }
    if (revoked.region->kind() == Kind::pool) {
        wake(); // Its pool may be unused now.
    }
    return true;
}

bool Reclaimer::pause(Time deadline)
{
    std::unique_lock lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
    return changed_.wait_until(lock, deadline, [&] { return working_ == 0; });
}

void Reclaimer::stop()
{
    pause(Clock::now());
    for (auto& [device, closer] : closers_) {
        if (closer.thread.joinable()) {
            closer.thread.join();
        }
        const std::lock_guard lock(mutex_);
        closer.new_jobs.clear();
    }
}

Reclaimer::Closer& Reclaimer::closer_for(int device)
{
    Closer& closer = closers_[device];
    if (!closer.thread.joinable()) {
        const bool is_first = device == cuda::no_device;
        closer.thread = start_background_thread(is_first ? "ipcx-reclaim" : "ipcx-close",
                                                [=, this, &closer] { run(closer, is_first); });
    }
    return closer;
}

bool Reclaimer::attempt(Job& job)
{
    Region& region = *job.revoked.region;
    if (region.is_closed()) {
        return true;
    }
    if (job.closes && region.has_lent_pointers()) {
        job.ack.reset(); // The owner would wait in vain.
        return false;
    }
    if (!region.has_drained(job.seen_unpinned)) {
        return false;
    }
    if (!job.closes) {
        return true;
    }
    const std::optional<uint64_t> closed = region.try_close(job.revoked.pieces);
    if (closed) {
        table_.record_closed(job.revoked.region, *closed);
    }
    return closed.has_value();
}

void Reclaimer::run(Closer& closer, bool does_chores) noexcept
{
    std::list<Job> jobs;
    Duration pause = first_pause;
    std::optional<Time> next;
    std::unique_lock lock(mutex_);
    for (;;) {
        const auto has_news = [&] { return stopped_ || closer.woken || !closer.new_jobs.empty(); };
        if (next) {
            changed_.wait_until(lock, *next, has_news);
        } else {
            changed_.wait(lock, has_news);
        }
        if (stopped_) {
            return;
        }
        pause = closer.new_jobs.empty() ? std::min(2 * pause, longest_pause) : first_pause;
        jobs.splice(jobs.end(), closer.new_jobs);
        closer.woken = false;
        ++working_;
        lock.unlock();

        try {
            for (auto job = jobs.begin(); job != jobs.end();) {
                job = attempt(*job) ? jobs.erase(job) : std::next(job);
            }
            next = does_chores ? earlier(pools_.sweep(Pools::linger), chore_()) : std::nullopt;
            if (std::ranges::any_of(jobs, [](const Job& job) {
                    return !job.closes || !job.revoked.region->has_lent_pointers();
                })) {
                next = earlier(next, Clock::now() + pause);
            }
        } catch (...) {
            IPCX_LOG(debug, "closing mappings later: %s", current_error().what());
            next = Clock::now() + longest_pause;
        }

        lock.lock();
        --working_;
        changed_.notify_all();
    }
}

} // namespace ipcx::memory
