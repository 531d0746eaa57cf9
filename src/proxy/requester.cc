#include "proxy/requester.h"

namespace ipcx::proxy {
namespace {

// Beyond this many threads, an idle one gives up its link at once, to spare descriptors.
constexpr size_t most_threads_that_linger = 64;

void end_job(copy::ProxyJob& job, const std::optional<Error>& failure)
{
    job.failure = failure;
    job.has_ended.store(true, std::memory_order_release);
}

} // namespace

void Requester::submit(std::shared_ptr<copy::ProxyJob> job)
{
    Jobs added{std::move(job)};
    const Lock lock(mutex_);
    if (!has_thread_) {
        threads_.start("ipcx-request", [self = shared_from_this()] { self->run(); });
        has_thread_ = true;
    }
    jobs_.splice(jobs_.end(), added);
    has_jobs_ = true;
    changed_.notify_all();
}

void Requester::run() noexcept
{
    std::optional<Client> client;
    for (Jobs jobs; !(jobs = take_jobs()).empty();) {
        std::optional<Error> failure;
        try {
            carry(jobs, client);
        } catch (...) {
            failure = current_error();
            client.reset();
        }
        if (failure && failure->status() != Status::canceled) {
            const Lock lock(mutex_);
            failure_ = failure;
        }
        for (const auto& job : jobs) {
            end_job(*job, failure);
        }
        slots_.free_idle(longest_idle);
    }
    slots_.free_idle(longest_idle);
}

Requester::Jobs Requester::take_jobs() noexcept
{
    const Time began = Clock::now();
    while (!has_jobs_ && Clock::now() - began < longest_spin) {
        std::this_thread::yield();
    }
    Jobs taken;
    Lock lock(mutex_);
    for (size_t copies = 0; !jobs_.empty() || taken.empty();) {
        if (jobs_.empty()) {
            if (threads_.are_stopped() || Clock::now() - began >= longest_idle ||
                threads_.count() > most_threads_that_linger) {
                has_thread_ = false;
                break;
            }
            changed_.wait_until(lock, Clock::now() + longest_sleep,
                                [&]() IPCX_REQUIRES(mutex_) { return !jobs_.empty(); });
        } else if (copy::ProxyJob& job = *jobs_.front(); failure_ || job.is_cancelled) {
            end_job(job, failure_ ? *failure_ : Error(Status::canceled, "it was cancelled"));
            jobs_.pop_front();
        } else if (copies += job.copies.size(); copies <= max_copies) {
            taken.splice(taken.end(), jobs_, jobs_.begin());
        } else {
            break;
        }
    }
    has_jobs_ = !jobs_.empty();
    return taken;
}

// Together, since a request costs a round trip. Whoever cancels one of them cancels all.
void Requester::carry(const Jobs& jobs, std::optional<Client>& client)
{
    threads_.require_running();
    std::vector<Client::Copy> copies;
    for (const auto& job : jobs) {
        copies.insert(copies.end(), job->copies.begin(), job->copies.end());
    }
    const Duration timeout = process_.channel.timeout();
    const Time began = Clock::now();
    for (std::span rest(copies); !rest.empty();) {
        try {
            if (!client) {
                client.emplace(process_, threads_, slots_, *jobs.front());
            }
            client->carry_some(rest, jobs.back()->is_cancelled);
        } catch (const Error& error) {
            // Either process may lack a descriptor or a thread until other links have closed.
            if (error.status() == Status::no_memory && !(client && client->was_answered()) &&
                Clock::now() - began < timeout) {
                client.reset();
                threads_.sleep_for(longest_sleep);
                continue;
            }
            // The GPU may go on writing for an owner that has just died, and nothing tells how
            // long.
            if (error.status() == Status::peer_gone &&
                !std::ranges::all_of(rest, &Client::Copy::is_put)) {
                threads_.sleep_for(timeout / 2);
            }
            throw;
        }
    }
}

} // namespace ipcx::proxy
