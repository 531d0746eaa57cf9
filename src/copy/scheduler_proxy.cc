// How batches go to a proxy and come back. A proxy keeps the order of its own jobs; any other
// order is kept by waiting here.
#include "copy/scheduler.h"

namespace ipcx::copy {

void Scheduler::cancel_jobs(const Endpoint& endpoint) noexcept
{
    // The last first, so that none runs after one that has been dropped.
    std::for_each(delegated_.rbegin(), delegated_.rend(), [&](const Delegated& each) {
        if (each.proxy == endpoint.proxy) {
            each.job->is_cancelled = true;
        }
    });
}

// Returns false if the batch has to wait for others.
bool Scheduler::delegate(Batch& batch)
{
    std::list<Delegated> entry{{batch, nullptr, std::make_shared<ProxyJob>()}};
    auto& [placed, proxy, job] = entry.front();
    placed.engine = Engine::proxy;
    for (uint64_t index = batch.first; index != batch.end && !proxy; ++index) {
        if (const Op& op = list_.ops[index]; op.endpoint != nullptr) {
            proxy = op.endpoint->proxy;
            job->owner = op.rkey->exporter();
        }
    }
    if (follows_a_job(batch, batch.has_fence ? nullptr : proxy.get()) ||
        any_batch([&](const Batch& earlier) {
            return must_follow(batch, hazards_, earlier, list_.ops);
        })) {
        return false;
    }

    std::vector<ProxyJob::Copy>& copies = job->copies;
    copies.reserve(batch.end - batch.first);
    list_.count_in_flight(batch);
    list_.for_each_copy(batch, [&](const CopyDesc& /*joined*/, uint64_t first, uint64_t end) {
        for (; first != end; ++first) {
            const Op& op = list_.ops[first];
            copies.push_back({{op.local, op.length}, op.remote, op.rkey->grant(), op.marks.is_put});
        }
    });
    if (copies.empty()) {
        job->has_ended = true;
    } else {
        proxy->submit(job);
    }
    delegated_.splice(delegated_.end(), entry);
    list_.note_submitted(batch);
    last_batch_ops_ = batch.end - batch.first;
    ++unfinished_;
    return true;
}

bool Scheduler::follows_a_job(const Batch& batch, const Proxy* own)
{
    return std::ranges::any_of(delegated_, [&](const Delegated& earlier) {
        return earlier.proxy.get() != own && must_follow(batch, hazards_, earlier.batch, list_.ops);
    });
}

void Scheduler::poll_jobs() noexcept
{
    for (auto each = delegated_.begin(); each != delegated_.end();) {
        if (!each->job->has_ended.load(std::memory_order_acquire)) {
            ++each;
            continue;
        }
        if (each->job->failure) {
            list_.lose(each->batch.first, each->batch.end, *each->job->failure);
        }
        list_.finish(each->batch);
        each = delegated_.erase(each);
        --unfinished_;
    }
}

} // namespace ipcx::copy
