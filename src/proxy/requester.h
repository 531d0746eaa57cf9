// The requester's side: carries out the jobs that this process's workers have for one owner.
//
// The data is always staged, so the owner never touches the program's memory here. A job can
// therefore end at any time without the owner's consent, also while the owner is stopped.
#pragma once

#include "proxy/link.h"
#include "proxy/plan.h"
#include "proxy/slot_copier.h"
#include "proxy/slots.h"

namespace ipcx::proxy {

// Owns the link to the owner. It has no thread: the queues that have jobs here move it on. For any
// thread.
class Requester final : public copy::Proxy {
public:
    Requester(const ProxyDependencies& dependencies, Slots& slots, const channel::Identity& owner);
    Requester(const Requester&) = delete;
    Requester& operator=(const Requester&) = delete;
    ~Requester() override;

    void submit(std::shared_ptr<copy::ProxyJob> job) override;
    void advance(Time now) noexcept override;
    void cancel(copy::ProxyJob& job) noexcept override;

    // Like `advance`, but only if no queue is waiting for a job here.
    void advance_if_unwanted(Time now) noexcept;

private:
    // A put is staged and then asked for. A get is asked for and then unstaged. The copies with
    // host staging are waited for, so only a slot's have phases of their own.
    enum class Phase : uint8_t { idle, staging, asked, unstaging };

    // Each returns whether the phase has changed.
    bool step(Time now) IPCX_REQUIRES(mutex_);
    bool begin(Time now) IPCX_REQUIRES(mutex_);
    bool take_answer(Time now) IPCX_REQUIRES(mutex_);

    void drop_ended_jobs() noexcept IPCX_REQUIRES(mutex_);
    void plan(Time now) IPCX_REQUIRES(mutex_);
    bool start_by_slot(Way way, std::span<const Staged> parts, Time now) IPCX_REQUIRES(mutex_);
    void ask() IPCX_REQUIRES(mutex_);
    void conclude() noexcept IPCX_REQUIRES(mutex_);
    void lose_link(Time now) noexcept IPCX_REQUIRES(mutex_);

    const ProxyDependencies& dependencies_;
    Slots& slots_;
    const channel::Identity owner_;

    Mutex mutex_{LockRank::requester};
    Jobs jobs_ IPCX_GUARDED_BY(mutex_);
    std::optional<Link> link_ IPCX_GUARDED_BY(mutex_);
    // While either process lacks a descriptor for a link: when that began, and the next try.
    std::optional<Time> lacks_link_since_ IPCX_GUARDED_BY(mutex_);
    Time next_link_try_ IPCX_GUARDED_BY(mutex_);
    Time next_slot_try_ IPCX_GUARDED_BY(mutex_);

    // The request that is under way.
    Phase phase_ IPCX_GUARDED_BY(mutex_) = Phase::idle;
    Plan plan_ IPCX_GUARDED_BY(mutex_);
    std::optional<Slots::Lease> lease_ IPCX_GUARDED_BY(mutex_);
    bool was_slot_copy_cancelled_ IPCX_GUARDED_BY(mutex_) = false;
    Answer answer_ IPCX_GUARDED_BY(mutex_);

    std::vector<Staged> wanted_ IPCX_GUARDED_BY(mutex_);
    HostCopier by_host_ IPCX_GUARDED_BY(mutex_);
    SlotCopier by_slot_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::proxy
