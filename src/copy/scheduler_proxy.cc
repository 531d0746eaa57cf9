// How batches go to a proxy and come back. A proxy keeps the order of one endpoint's jobs; any
// other order is kept by waiting here.
#include "copy/scheduler.h"

namespace ipcx::copy {

void Scheduler::cancel_jobs(const Endpoint& endpoint) noexcept
{
    // The last first, so that none runs after one that has been dropped.
    std::for_each(delegated_.rbegin(), delegated_.rend(), [&](const Delegated& each) {
        if (endpoint_of(each) == &endpoint) {
            each.proxy->cancel(*each.job);
        }
    });
}

// Returns false if the batch has to wait for others.
bool Scheduler::delegate(Batch& batch)
{
    uint64_t first_live = batch.first;
    while (first_live + 1 != batch.end && list_.ops[first_live].endpoint == nullptr) {
        ++first_live;
    }
    const Endpoint* const endpoint = list_.ops[first_live].endpoint;
    if (follows_a_job(batch, batch.has_fence ? nullptr : endpoint) ||
        any_batch([&](const Batch& earlier) {
            return must_follow(batch, hazards_, earlier, list_.ops);
        })) {
        return false;
    }

    std::list<Delegated> entry{{batch, first_live, nullptr, std::make_shared<ProxyJob>()}};
    uint64_t& op_index = entry.front().op_index;
    std::shared_ptr<Proxy>& proxy = entry.front().proxy;
    const std::shared_ptr<ProxyJob>& job = entry.front().job;
    entry.front().batch.engine = Engine::proxy;
    std::vector<ProxyJob::Copy>& copies = job->copies;
    copies.reserve(batch.end - batch.first);
    list_.count_in_flight(batch);
    list_.for_each_copy(batch, [&](const CopyDesc& /*joined*/, uint64_t first, uint64_t end) {
        for (op_index = first; first != end; ++first) {
            const Op& op = list_.ops[first];
            copies.push_back({{op.local, op.length}, op.remote, op.rkey->grant(), op.marks.is_put});
        }
    });
    if (copies.empty()) {
        job->has_ended = true;
    } else {
        const auto earlier =
            std::find_if(delegated_.rbegin(), delegated_.rend(),
                         [&](const Delegated& each) { return endpoint_of(each) == endpoint; });
        job->earlier = earlier != delegated_.rend() ? earlier->job : nullptr;
        // All of an endpoint's jobs go to one proxy, also if its connection has been replaced.
        proxy = job->earlier ? earlier->proxy : proxy_for_(list_.ops[op_index].rkey->exporter());
        proxy->submit(job);
    }
    delegated_.splice(delegated_.end(), entry);
    list_.note_submitted(batch);
    last_batch_ops_ = batch.end - batch.first;
    ++unfinished_;
    return true;
}

const Endpoint* Scheduler::endpoint_of(const Delegated& delegated) const
{
    return delegated.proxy ? list_.ops[delegated.op_index].endpoint : nullptr;
}

bool Scheduler::follows_a_job(const Batch& batch, const Endpoint* own)
{
    return std::ranges::any_of(delegated_, [&](const Delegated& earlier) {
        return (own == nullptr || endpoint_of(earlier) != own) &&
               must_follow(batch, hazards_, earlier.batch, list_.ops);
    });
}

void Scheduler::advance_proxies(Time now) noexcept
{
    const Proxy* last = nullptr;
    for (const Delegated& each : delegated_) {
        if (each.proxy && std::exchange(last, each.proxy.get()) != each.proxy.get()) {
            each.proxy->advance(now);
        }
    }
}

void Scheduler::poll_jobs(Time now) noexcept
{
    advance_proxies(now);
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
