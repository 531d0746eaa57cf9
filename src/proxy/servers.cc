#include "proxy/servers.h"

namespace ipcx::proxy {

// Nobody else may be looking after the running copies: their requester may have been stopped, and
// this may be the thread that calls progress.
Servers::Exclusion::Exclusion(Servers& servers, Span span) noexcept
    : span_(span), pass_(servers.gate_, cuda::FreeGate::Side::free, {&span_, 1})
{
    using namespace std::chrono_literals;
    while (!pass_.wait_until_clear(Clock::now() + 20us)) {
        servers.advance(Server::Effort::finish);
    }
}

void Servers::add(const channel::Connection& requester, const Descriptor& mailbox)
{
    auto server = std::make_shared<Server>(dependencies_, gate_, mailbox);
    abandon(requester); // A requester uses only its latest mailbox.
    const Lock lock(lock_);
    entries_.push_back({&requester, std::move(server)});
    has_any_ = true;
}

bool Servers::abandon(const channel::Connection& requester) noexcept
{
    const Lock lock(lock_);
    const auto entry = std::ranges::find(entries_, &requester, &Entry::requester);
    if (entry == entries_.end()) {
        return false;
    }
    entry->requester = nullptr;
    entry->server->abandon();
    return true;
}

bool Servers::has_work() noexcept
{
    size_t index = 0;
    return next_with_work(index) != nullptr;
}

void Servers::rearm_bells() noexcept
{
    const Lock lock(lock_);
    for (const Entry& entry : entries_) {
        entry.server->rearm_bell();
    }
}

unsigned Servers::advance_each(Server::Effort effort) noexcept
{
    unsigned answered = 0;
    size_t index = 0;
    while (const std::shared_ptr<Server> server = next_with_work(index)) {
        answered += server->advance(effort) ? 1 : 0;
        if (server->is_abandoned() && server->is_idle()) {
            remove(*server);
        }
    }
    return answered;
}

std::shared_ptr<Server> Servers::next_with_work(size_t& index) noexcept
{
    const Lock lock(lock_);
    while (index < entries_.size()) {
        const Entry& entry = entries_[index++];
        if (entry.requester == nullptr || entry.server->has_work()) {
            return entry.server;
        }
    }
    return nullptr;
}

void Servers::remove(const Server& server) noexcept
{
    const Lock lock(lock_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.server.get() == &server; });
    has_any_ = !entries_.empty();
}

} // namespace ipcx::proxy
