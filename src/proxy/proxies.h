// Memory that a peer cannot map is copied by its owner. This is a process's part in that, as a
// requester and as an owner.
//
// The program's progress calls serve the requests, as they do with UCX's emulation. A rank that
// polls never yields its core, so a thread beside it would wait for milliseconds. The one thread,
// ipcx-proxy, is for a program that computes or sleeps, and a requester wakes it only then.
#pragma once

#include "proxy/requester.h"
#include "proxy/servers.h"
#include "util/service_thread.h"

#include <map>

namespace ipcx::proxy {

// Owns the requesters, the servers, the slots and the thread, and has none of them until it is
// needed. For any thread; only `requester_for` throws.
class Proxies {
public:
    explicit Proxies(const ProxyDependencies& dependencies);

    std::shared_ptr<copy::Proxy> requester_for(const channel::Identity& owner);

    // These two are for the channel's thread. The first takes `open_proxy` and `wake_proxy`.
    void on_message(channel::Connection& requester, const channel::Message& message) noexcept;
    void on_end(const channel::Connection& connection) noexcept;

    Servers& servers() { return servers_; }

    // The driver has refused the program memory. Returns whether this has freed any.
    bool make_room() noexcept { return slots_.free_idle(Duration::zero()); }

    // Ends the thread. The program's own calls still carry transfers, through the host.
    void stop(Time deadline) noexcept;

private:
    using Requesters = std::map<channel::Identity, std::shared_ptr<Requester>>;

    void serve_somehow() noexcept;
    Time step() noexcept;
    void free_idle_slots() noexcept;

    const ProxyDependencies dependencies_;
    Slots slots_;
    Servers servers_;

    Mutex mutex_{LockRank::proxies};
    Requesters requesters_ IPCX_GUARDED_BY(mutex_);

    // The thread's own.
    Time last_work_;
    Time next_sweep_;

    ServiceThread thread_; // Last, because it uses the rest.
};

} // namespace ipcx::proxy
