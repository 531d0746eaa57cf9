// The proxy carries the transfers to and from memory that a process cannot map, by having the
// memory's owner copy it. The process that posts the transfer is the requester. The two processes
// talk through a mailbox in shared memory (see mailbox.h).
//
// The owner serves requests in the program's own progress calls, as it does with UCX's emulation of
// put and get. A thread would be slower: a rank that polls never yields its core, so a thread on
// the same core would wait for milliseconds. The proxy's one thread, ipcx-proxy, serves the
// requests while the program computes or sleeps. A requester wakes that thread only if the owner is
// not working on its request.
#pragma once

#include "proxy/requester.h"
#include "proxy/servers.h"
#include "util/mutex.h"
#include "util/task.h"

#include <map>

namespace ipcx::proxy {

// A process's whole part in the proxy, both as a requester and as an owner.
//
// Proxies owns the requesters, the servers, the slots and the proxy thread, and creates each only
// when it is needed. Any thread may call this class, and only `requester_for` throws.
class Proxies {
public:
    explicit Proxies(const ProxyDependencies& dependencies);

    // Returns the Requester for the transfers to and from `owner`, and creates it on first use.
    std::shared_ptr<copy::Proxy> requester_for(const channel::Identity& owner);

    // Handles an `open_proxy` or `wake_proxy` message. The caller is the thread that reads the
    // control channel (see channel::Channel).
    void on_message(channel::Connection& requester, const channel::Message& message) noexcept;

    // Gives up the Server or the Requester of a connection that has ended. The caller is the thread
    // that reads the control channel.
    void on_end(const channel::Connection& connection) noexcept;

    Servers& servers() { return servers_; }

    // Frees every idle slot, because the driver has refused an allocation of the program's. Returns
    // whether any slot was freed.
    bool make_room() noexcept { return slots_.free_idle(Duration::zero()); }

    // Ends the proxy thread and frees the idle slots. Afterwards the program's own progress calls
    // still carry transfers, through host staging memory.
    void stop(Time deadline) noexcept;

private:
    using Requesters = std::map<channel::Identity, std::shared_ptr<Requester>>;

    // Wakes the proxy thread. If that thread cannot be started, serves the waiting requests on the
    // calling thread instead.
    void serve_somehow() noexcept;

    // Does one round of the proxy thread's work, and returns the time of the next round.
    Time step() noexcept;

    void free_idle_slots() noexcept;

    const ProxyDependencies dependencies_;
    Slots slots_;
    Servers servers_;

    Mutex mutex_{LockRank::proxies};
    Requesters requesters_ IPCX_GUARDED_BY(mutex_);

    // When the proxy thread last answered a request, and when it next looks for idle slots. Only
    // the proxy thread uses these two members.
    Time last_work_;
    Time next_sweep_;

    // The thread is declared last, and so destroyed first, because it uses the other members.
    Task thread_;
};

} // namespace ipcx::proxy
