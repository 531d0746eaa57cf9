// Tracks those batches of a worker whose copies are made by the owner of the remote memory.
#pragma once

#include "copy/op_list.h"

#include <functional>

namespace ipcx::copy {

// Gives the Proxy through which this process asks `owner` to make copies.
using ProxyFor = std::function<std::shared_ptr<Proxy>(const channel::Identity& owner)>;

// Hands batches to proxies as ProxyJobs, and has their ops reported when the jobs have ended. A
// proxy keeps the order of one endpoint's jobs. The Scheduler keeps any other order, by holding a
// batch back. The class is used under its queue's lock.
class ProxyBatches {
public:
    ProxyBatches(OpList& list, ProxyFor proxy_for) : list_(list), proxy_for_(std::move(proxy_for))
    {
    }

    // Whether `batch` has to wait for one of the batches that are with proxies, because no proxy
    // would keep the two in order. `hazards` holds the accesses of `batch`.
    [[nodiscard]] bool holds_up(const Batch& batch, Hazards& hazards) const;

    // Submits the batch to its proxy. Throws if no proxy has taken it.
    void add(const Batch& batch);

    // Lets the proxies work on their jobs.
    void advance(Time now) noexcept;

    // Advances the proxies, and finishes the batches whose jobs have ended.
    void poll(Time now) noexcept;

    // Cancels the endpoint's jobs, so that the copies that have not begun never will.
    void cancel(const Endpoint& endpoint) noexcept;

    [[nodiscard]] uint64_t size() const { return delegated_.size(); }

    // The index of the oldest op in any of the batches, or `otherwise` if there is no batch.
    [[nodiscard]] uint64_t oldest_op(uint64_t otherwise) const
    {
        return delegated_.empty() ? otherwise : delegated_.front().batch.first;
    }

private:
    // A batch and the job that was made of it.
    struct Delegated {
        Batch batch;
        uint64_t op_index = 0;        // The index of one of the ops that the job copies.
        std::shared_ptr<Proxy> proxy; // Null if the job has nothing to copy.
        std::shared_ptr<ProxyJob> job;
    };

    // The index of the batch's first op that has not been reported, or else of its last op.
    [[nodiscard]] uint64_t first_live_op(const Batch& batch) const;
    [[nodiscard]] const Endpoint* endpoint_of(const Delegated& delegated) const;

    OpList& list_;
    const ProxyFor proxy_for_;
    std::list<Delegated> delegated_; // In the order of submission.
};

} // namespace ipcx::copy
