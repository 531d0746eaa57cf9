// The owner's side of all mailboxes, and the rule that keeps their copies apart from the program's
// frees.
#pragma once

#include "proxy/server.h"
#include "util/spin_lock.h"

namespace ipcx::proxy {

// Owns a Server for each requester. For any thread; only `add` throws.
class Servers {
public:
    // While it lives, no request uses the span. The constructor finishes the requests that do, or
    // gives up on them at the deadline.
    class Exclusion {
    public:
        Exclusion(Servers& servers, Span span, Time deadline) noexcept;

    private:
        const Span span_;
        const cuda::FreeGate::Pass pass_;
    };

    explicit Servers(const ProxyDependencies& dependencies) : dependencies_(dependencies) {}

    void add(const channel::Connection& requester, const Descriptor& mailbox);
    // Returns whether there was one. It goes in a later `advance`, once its copies have ended.
    bool abandon(const channel::Connection& requester) noexcept;

    // Takes each waiting request one step further. Returns how many it has answered.
    unsigned advance(Server::Effort effort) noexcept
    {
        return has_any_.load(std::memory_order_relaxed) ? advance_each(effort) : 0;
    }

    [[nodiscard]] bool has_work() noexcept;
    void rearm_bells() noexcept;

    // A forked child has none of the mailboxes.
    void after_fork_in_child() noexcept { has_any_ = false; }

private:
    struct Entry {
        const channel::Connection* requester; // Null once it has ended.
        std::shared_ptr<Server> server;
    };

    unsigned advance_each(Server::Effort effort) noexcept;
    // The first one with work from `index` on, which it moves past that one.
    std::shared_ptr<Server> next_with_work(size_t& index) noexcept;
    void remove(const Server& server) noexcept;

    const ProxyDependencies& dependencies_;
    cuda::FreeGate gate_;
    std::atomic<bool> has_any_{false};
    SpinLock lock_{LockRank::servers}; // Never held while a request is served.
    std::vector<Entry> entries_ IPCX_GUARDED_BY(lock_);
};

} // namespace ipcx::proxy
