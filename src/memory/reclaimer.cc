#include "memory/reclaimer.h"

#include "util/log.h"
#include "util/thread.h"

#include <algorithm>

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
    if (!thread_.joinable() && !stopped_) {
        chore_ = std::move(chore);
        thread_ = start_background_thread("ipcx-reclaim", [this] { run(); });
    }
}

void Reclaimer::wake()
{
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_all();
}

void Reclaimer::close_soon(std::vector<Revoked> revoked, const Ack& ack)
{
    if (revoked.empty()) {
        return;
    }
    const std::lock_guard lock(mutex_);
    for (Revoked& each : revoked) {
        new_jobs_.push_back({std::move(each), ack, true});
    }
    changed_.notify_all();
}

void Reclaimer::drain(const std::vector<std::shared_ptr<Region>>& regions, const Ack& ack)
{
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Region>& region : regions) {
        new_jobs_.push_back({{region, {}}, ack, false});
    }
    changed_.notify_all();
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
    return changed_.wait_until(lock, deadline, [&] { return !working_; });
}

void Reclaimer::stop()
{
    pause(Clock::now());
    if (thread_.joinable()) {
        thread_.join();
    }
    const std::lock_guard lock(mutex_);
    new_jobs_.clear();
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

void Reclaimer::run() noexcept
{
    std::list<Job> jobs;
    Duration pause = first_pause;
    std::optional<Time> next;
    std::unique_lock lock(mutex_);
    for (;;) {
        const auto has_news = [&] { return stopped_ || woken_ || !new_jobs_.empty(); };
        if (next) {
            changed_.wait_until(lock, *next, has_news);
        } else {
            changed_.wait(lock, has_news);
        }
        if (stopped_) {
            return;
        }
        pause = new_jobs_.empty() ? std::min(2 * pause, longest_pause) : first_pause;
        jobs.splice(jobs.end(), new_jobs_);
        woken_ = false;
        working_ = true;
        lock.unlock();

        try {
            // Legacy closes come last, because they wait for the program's kernels.
            for (const bool legacy : {false, true}) {
                for (auto job = jobs.begin(); job != jobs.end();) {
                    const bool due = (job->revoked.region->kind() == Kind::legacy) == legacy;
                    job = due && attempt(*job) ? jobs.erase(job) : std::next(job);
                }
            }
            next = earlier(pools_.sweep(Pools::linger), chore_());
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
        working_ = false;
        changed_.notify_all();
    }
}

} // namespace ipcx::memory
