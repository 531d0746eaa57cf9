#include "proxy/proxies.h"

#include <sys/prctl.h>

namespace ipcx::proxy {
namespace {

using namespace std::chrono_literals;

// The thread never spins, since it may share a core with the program. It looks this often while a
// request is under way, and for a while after one, because the next is likely to follow.
constexpr Duration look_interval = 10us;
constexpr Duration longest_look = 200us;

} // namespace

Proxies::Proxies(const Process& process)
    : process_(process), slots_(process_, [this] { wake_thread(); }), servers_(process_),
      late_mapper_(process.importer, threads_)
{
}

std::shared_ptr<copy::Proxy> Proxies::requester_for(const channel::Identity& owner)
{
    const Lock lock(mutex_);
    auto known = requesters_.find(owner);
    if (known == requesters_.end()) {
        known =
            requesters_.emplace(owner, std::make_shared<Requester>(process_, slots_, owner)).first;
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
    process_.importer.cache().stop_importing();
    {
        const Lock lock(mutex_);
        is_stopped_ = true;
        changed_.notify_all();
    }
    threads_.stop(deadline);
    slots_.free_idle(Duration::zero());
}

void Proxies::wake_thread()
{
    const Lock lock(mutex_);
    threads_.require_running();
    if (!has_thread_) {
        threads_.start("ipcx-proxy", [this] { run(); });
        has_thread_ = true;
    }
    is_woken_ = true;
    changed_.notify_all();
}

// On the channel's thread, which does the work itself if it cannot have another thread.
void Proxies::serve_somehow() noexcept
{
    try {
        wake_thread();
    } catch (...) {
        if (!threads_.are_stopped()) {
            servers_.rearm_bells();
            servers_.advance(Server::Effort::host_only);
        }
    }
}

void Proxies::run() noexcept
{
    prctl(PR_SET_TIMERSLACK, 1000UL); // By default, each sleep is 50 µs longer.
    Time last_work;
    Time next_sweep;
    for (;;) {
        if (servers_.advance(Server::Effort::all) != 0) {
            last_work = Clock::now();
        }
        const Time now = Clock::now();
        if (now >= next_sweep && slots_.has_any()) {
            free_idle_slots();
            next_sweep = now + longest_idle / 4;
        }
        Time next = now + look_interval;
        if (now - last_work >= longest_look && !servers_.has_work()) {
            servers_.rearm_bells();
            if (!servers_.has_work()) {
                next = slots_.has_any() ? next_sweep : Time::max();
            }
        }
        Lock lock(mutex_);
        changed_.wait_until(lock, next,
                            [&]() IPCX_REQUIRES(mutex_) { return is_woken_ || is_stopped_; });
        is_woken_ = false;
        if (is_stopped_) {
            return;
        }
    }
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
