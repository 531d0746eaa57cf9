// The requester's side of the proxy (see proxies.h).
//
// The data is always staged, so the owner never touches the memory of the requester's program. A
// job can therefore end at any time without the owner's consent, even while the owner is stopped.
#pragma once

#include "proxy/link.h"
#include "proxy/plan.h"
#include "proxy/slot_copier.h"
#include "proxy/slots.h"

namespace ipcx::proxy {

// Carries out the jobs that this process's workers have for one owner, by turning them into
// requests. A job is the copies of one batch of transfers (see copy/proxy.h).
//
// A Requester owns the Link to the owner. It has no thread: each worker's queue calls `advance`
// while it has a job here. Any thread may call a Requester.
class Requester final : public copy::Proxy {
public:
    Requester(const ProxyDependencies& dependencies, Slots& slots, const channel::Identity& owner);
    Requester(const Requester&) = delete;
    Requester& operator=(const Requester&) = delete;
    ~Requester() override;

    void submit(std::shared_ptr<copy::ProxyJob> job) override;
    void advance(Time now) noexcept override;
    void cancel(copy::ProxyJob& job) noexcept override;

    // A cancelled job ends without waiting for the owner's answer. This function takes the answer
    // to a request whose jobs have all ended, and so releases the request's slot. No queue calls
    // `advance` for such a request. Does nothing while a queue waits for a job here.
    void advance_if_unwanted(Time now) noexcept;

private:
    // How far the current request has come. For a put, the requester copies the data into the
    // staging memory and then asks the owner. For a get, it asks the owner and then copies the data
    // out. Only a request with a slot enters `staging` or `unstaging`, because a copy to or from
    // host staging memory is a blocking call.
    enum class Phase : uint8_t { idle, staging, asked, unstaging };

    // `step` moves the current request on. It calls `begin` in Phase::idle and `take_answer` in
    // Phase::asked. Each of the three functions returns whether another step should follow at once.
    // The result is false if the function has made no progress, and also after `go_on_with_sequel`,
    // so that one call of `advance` does not last for a whole job.
    bool step(Time now) IPCX_REQUIRES(mutex_);
    bool begin(Time now) IPCX_REQUIRES(mutex_);
    bool take_answer(Time now) IPCX_REQUIRES(mutex_);

    void drop_ended_jobs() noexcept IPCX_REQUIRES(mutex_);
    void plan(Time now) IPCX_REQUIRES(mutex_);

    // Starts the copies into or out of the slot. Returns false if they cannot start, and so have to
    // be planned again with host staging memory.
    bool start_by_slot(Way way, std::span<const Staged> parts, Time now) IPCX_REQUIRES(mutex_);

    // Writes a plan's request into the mailbox, and posts it.
    void post(const Plan& plan) IPCX_REQUIRES(mutex_);

    // Begins to wait for the answer to `plan_`, which has been posted. If no slot can be had for
    // now, it meanwhile prepares the sequel (see Plan::make_sequel), so that both processes copy at
    // the same time.
    void await_answer() noexcept IPCX_REQUIRES(mutex_);

    // Posts the sequel, and only then concludes `plan_`, all of whose copies the owner has made.
    void go_on_with_sequel() noexcept IPCX_REQUIRES(mutex_);

    // Takes the copies that the request has made off their jobs, and ends each job that is complete
    // or has failed.
    void conclude() noexcept IPCX_REQUIRES(mutex_);

    // Drops the Link because of the exception that is being handled. All jobs fail, unless
    // descriptors or memory ran out and the time limit allows another try.
    void lose_link(Time now) noexcept IPCX_REQUIRES(mutex_);

    const ProxyDependencies& dependencies_;
    Slots& slots_;
    const channel::Identity owner_;

    Mutex mutex_{LockRank::requester};
    Jobs jobs_ IPCX_GUARDED_BY(mutex_);
    std::optional<Link> link_ IPCX_GUARDED_BY(mutex_);

    // While either process lacks a descriptor or memory for a Link, these two members say when the
    // shortage began and when to try again.
    std::optional<Time> lacks_link_since_ IPCX_GUARDED_BY(mutex_);
    Time next_link_try_ IPCX_GUARDED_BY(mutex_);

    // After a slot was refused or could not be used, no request uses a slot before this time.
    Time next_slot_try_ IPCX_GUARDED_BY(mutex_);

    // These five members describe the request that is under way.
    Phase phase_ IPCX_GUARDED_BY(mutex_) = Phase::idle;
    Plan plan_ IPCX_GUARDED_BY(mutex_);
    std::optional<Slots::Lease> lease_ IPCX_GUARDED_BY(mutex_);
    bool was_slot_copy_cancelled_ IPCX_GUARDED_BY(mutex_) = false;
    Answer answer_ IPCX_GUARDED_BY(mutex_);

    // The request that follows the one under way, if `has_sequel_` is true. For a put, its data is
    // in the staging memory already.
    Plan sequel_ IPCX_GUARDED_BY(mutex_);
    bool has_sequel_ IPCX_GUARDED_BY(mutex_) = false;

    // The parts of a get that the owner has staged and whose jobs have not ended.
    std::vector<Staged> wanted_ IPCX_GUARDED_BY(mutex_);

    HostCopier by_host_ IPCX_GUARDED_BY(mutex_);
    SlotCopier by_slot_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
