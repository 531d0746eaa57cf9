#include "proxy/proxies.h"

namespace ipcx::proxy {
namespace {

using namespace std::chrono_literals;

// The thread never spins, since it may share a core with the program. It looks this often while a
// request is under way, and for a while after one, because the next is likely to follow.
constexpr Duration look_interval = 10us;
constexpr Duration longest_look = 200us;

// After this long without use, a slot is freed.
constexpr Duration longest_idle = 250ms;

} // namespace

Proxies::Proxies(const ProxyDependencies& dependencies)
    : dependencies_(dependencies), slots_(dependencies_, [this] { thread_.wake(); }),
      servers_(dependencies_), thread_("ipcx-proxy", [this] { return step(); })
{
}

std::shared_ptr<copy::Proxy> Proxies::requester_for(const channel::Identity& owner)
{
    const Lock lock(mutex_);
    auto known = requesters_.find(owner);
    if (known == requesters_.end()) {
        known =
            requesters_.emplace(owner, std::make_shared<Requester>(dependencies_, slots_, owner))
                .first;
    }
    return known->second;
}

void Proxies::on_message(channel::Connection& requester, const channel::Message& message) noexcept
{
    if (message.header.type == channel::Type::wake_proxy) {
        serve_somehow();
        return;
    }
    try {
        const Descriptor none;
        servers_.add(requester, message.descriptors.empty() ? none : message.descriptors.front());
    } catch (...) {
        IPCX_LOG(diag, "cannot copy for a peer: %s", current_error().what());
        requester.reply(message.header.sequence);
    }
}

void Proxies::on_end(const channel::Connection& connection) noexcept
{
    if (!connection.is_outgoing()) {
        if (servers_.abandon(connection)) {
            serve_somehow();
        }
        return;
    }
    const channel::Identity owner = *connection.peer();
    Requesters::node_type ended; // It goes after the lock, unless a queue still has jobs there.
    const Lock lock(mutex_);
    ended = requesters_.extract(owner);
}

void Proxies::stop(Time deadline) noexcept
{
    thread_.stop(deadline);
    slots_.free_idle(Duration::zero());
}

// The channel's reader does the work itself if no thread can be started.
void Proxies::serve_somehow() noexcept
{
    try {
        thread_.wake();
    } catch (...) {
        if (!thread_.is_stopped()) {
            servers_.rearm_bells();
            servers_.advance(Server::Effort::host_only);
        }
    }
}

Time Proxies::step() noexcept
{
    const cuda::CaptureGuard capture;
    if (servers_.advance(Server::Effort::all) != 0) {
        last_work_ = Clock::now();
    }
    const Time now = Clock::now();
    if (now >= next_sweep_ && slots_.has_any()) {
        free_idle_slots();
        next_sweep_ = now + longest_idle / 4;
    }
    if (now - last_work_ >= longest_look && !servers_.has_work()) {
        servers_.rearm_bells();
        if (!servers_.has_work()) {
            return slots_.has_any() ? next_sweep_ : Time::max();
        }
    }
    return now + look_interval;
}

void Proxies::free_idle_slots() noexcept
{
    // A request whose jobs have all been cancelled holds its slot until someone sees the answer.
    try {
        Lock lock(mutex_);
        const Requesters all = requesters_;
        lock.unlock();
        for (const auto& [owner, requester] : all) {
            requester->advance_if_unwanted(Clock::now());
        }
    } catch (...) {
        IPCX_LOG(debug, "freeing slots later: %s", current_error().what());
    }
    slots_.free_idle(longest_idle);
}

} // namespace ipcx::proxy
