// One endpoint's proxy: a queue of jobs, and while there are any, a thread that carries them out.
#pragma once

#include "proxy/client.h"

namespace ipcx::proxy {

// Its thread keeps it alive, so an endpoint may go while its owner is stopped. For any thread.
class Requester final : public copy::Proxy, public std::enable_shared_from_this<Requester> {
public:
    Requester(const Process& process, Threads& threads, Slots& slots)
        : process_(process), threads_(threads), slots_(slots)
    {
    }

    void submit(std::shared_ptr<copy::ProxyJob> job) override;

private:
    using Jobs = std::list<std::shared_ptr<copy::ProxyJob>>;

    void run() noexcept;
    // Gives none, and leaves the next job to start a thread, once it has been idle for long.
    Jobs take_jobs() noexcept;
    void carry(const Jobs& jobs, std::optional<Client>& client);

    const Process& process_;
    Threads& threads_;
    Slots& slots_;

    std::atomic<bool> has_jobs_{false};
    Mutex mutex_{LockRank::requester};
    ConditionVariable changed_;
    Jobs jobs_ IPCX_GUARDED_BY(mutex_);
    bool has_thread_ IPCX_GUARDED_BY(mutex_) = false;
    std::optional<Error> failure_ IPCX_GUARDED_BY(mutex_); // For good, like the endpoint's.
};

} // namespace ipcx::proxy
