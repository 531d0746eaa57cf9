// The owner's side of the proxy (see proxies.h): the servers of all mailboxes, and the means to
// keep their copies away from memory that the program is freeing.
#pragma once

#include "proxy/server.h"
#include "util/spin_lock.h"

namespace ipcx::proxy {

// Serves the requests of all requesters. It owns one Server for each requester. Any thread may call
// this class, and only `add` throws.
class Servers {
public:
    // Keeps requests away from a span of memory that is being freed or deregistered. No request
    // that uses the span begins while the Exclusion lives. The constructor completes the running
    // requests that use the span. That needs no time limit, since those copies wait for no peer.
    class Exclusion {
    public:
        Exclusion(Servers& servers, Span span) noexcept;

    private:
        const Span span_;
        const cuda::FreeGate::Pass pass_;
    };

    explicit Servers(const ProxyDependencies& dependencies) : dependencies_(dependencies) {}

    // Starts serving the requester's mailbox, and abandons any earlier mailbox of that requester.
    void add(const channel::Connection& requester, const Descriptor& mailbox);

    // Abandons the requester's Server, and returns whether there was one. A later `advance`
    // destroys that Server, once its copies have ended.
    bool abandon(const channel::Connection& requester) noexcept;

    // Takes each waiting request one step further. Returns how many requests this call has
    // answered.
    unsigned advance(Server::Effort effort) noexcept
    {
        return has_any_.load(std::memory_order_relaxed) ? advance_each(effort) : 0;
    }

    // Whether any Server has a request to serve, or is abandoned and has yet to be destroyed.
    [[nodiscard]] bool has_work() noexcept;

    // Calls Server::rearm_bell for every mailbox.
    void rearm_bells() noexcept;

    // Makes `advance` do nothing in a forked child, which inherits none of the mailboxes' mappings.
    void after_fork_in_child() noexcept { has_any_ = false; }

private:
    struct Entry {
        const channel::Connection* requester; // Null once the Server has been abandoned.
        std::shared_ptr<Server> server;
    };

    unsigned advance_each(Server::Effort effort) noexcept;

    // Returns the first Server from position `index` on that has work or is abandoned, or null if
    // there is none. Moves `index` past that Server.
    std::shared_ptr<Server> next_with_work(size_t& index) noexcept;

    void remove(const Server& server) noexcept;

    const ProxyDependencies& dependencies_;
    cuda::FreeGate gate_;
    std::atomic<bool> has_any_{false};

    // Guards the list of servers. The lock is never held while a request is served.
    SpinLock lock_{LockRank::servers};

    std::vector<Entry> entries_ IPCX_GUARDED_BY(lock_);
};

} // namespace ipcx::proxy
