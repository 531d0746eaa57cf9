#include "copy/proxy_batches.h"

namespace ipcx::copy {

bool ProxyBatches::holds_up(const Batch& batch, Hazards& hazards) const
{
    const bool proxy_keeps_order = batch.route.path == Path::proxy && !batch.has_fence;
    const Endpoint* const own =
        proxy_keeps_order ? list_.ops[first_live_op(batch)].endpoint : nullptr;
    return std::ranges::any_of(delegated_, [&](const Delegated& earlier) {
        return (own == nullptr || endpoint_of(earlier) != own) &&
               must_follow(batch, hazards, earlier.batch, list_.ops);
    });
}

void ProxyBatches::add(const Batch& batch)
{
    const uint64_t first_live = first_live_op(batch);
    const Endpoint* const endpoint = list_.ops[first_live].endpoint;
    std::list<Delegated> entry{{batch, first_live, nullptr, std::make_shared<ProxyJob>()}};
    uint64_t& op_index = entry.front().op_index;
    std::shared_ptr<Proxy>& proxy = entry.front().proxy;
    const std::shared_ptr<ProxyJob>& job = entry.front().job;
    entry.front().batch.engine = Engine::proxy;
    std::vector<ProxyCopy>& copies = job->copies;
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
}

void ProxyBatches::advance(Time now) noexcept
{
    const Proxy* last = nullptr;
    for (const Delegated& each : delegated_) {
        if (each.proxy && std::exchange(last, each.proxy.get()) != each.proxy.get()) {
            each.proxy->advance(now);
        }
    }
}

void ProxyBatches::poll(Time now) noexcept
{
    advance(now);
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
    }
}

void ProxyBatches::cancel(const Endpoint& endpoint) noexcept
{
    // The last first, so that none runs after one that has been dropped.
    std::for_each(delegated_.rbegin(), delegated_.rend(), [&](const Delegated& each) {
        if (endpoint_of(each) == &endpoint) {
            each.proxy->cancel(*each.job);
        }
    });
}

uint64_t ProxyBatches::first_live_op(const Batch& batch) const
{
    uint64_t first_live = batch.first;
    while (first_live + 1 != batch.end && list_.ops[first_live].endpoint == nullptr) {
        ++first_live;
    }
    return first_live;
}

const Endpoint* ProxyBatches::endpoint_of(const Delegated& delegated) const
{
    return delegated.proxy ? list_.ops[delegated.op_index].endpoint : nullptr;
}

} // namespace ipcx::copy
