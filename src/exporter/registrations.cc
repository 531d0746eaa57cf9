#include "exporter/registrations.h"

#include "util/status.h"

namespace ipcx::exporter {

void Registrations::allow(uint64_t id, const channel::AccessToken& token)
{
    const Lock lock(mutex_);
    channel::AccessToken& allowed = allowed_.try_emplace(id, token).first->second;
    allowed.span = allowed.span.joined(token.span);
    allowed.newest = std::max(allowed.newest, token.newest);
}

std::optional<Span> Registrations::remove(uint64_t id) noexcept
{
    const Lock lock(mutex_);
    const auto entry = allowed_.extract(id);
    return entry ? std::optional(entry.mapped().span) : std::nullopt;
}

std::optional<Span> Registrations::remove_user_mapping(Span span) noexcept
{
    Lock lock(mutex_);
    const auto entry = user_mappings_.find({span.start, span.length});
    if (entry == user_mappings_.end() || --entry->second.count != 0) {
        return std::nullopt;
    }
    const uint64_t id = entry->second.id;
    user_mappings_.erase(entry);
    lock.unlock();
    return remove(id);
}

void Registrations::add_user_mapping(Span span, uint64_t id)
{
    const Lock lock(mutex_);
    ++user_mappings_.try_emplace({span.start, span.length}, UserMapping{id}).first->second.count;
}

std::optional<uint64_t> Registrations::user_mapping_of(Span span)
{
    const Lock lock(mutex_);
    const auto entry = user_mappings_.find({span.start, span.length});
    return entry != user_mappings_.end() ? std::optional(entry->second.id) : std::nullopt;
}

bool Registrations::has(uint64_t id)
{
    const Lock lock(mutex_);
    return allowed_.contains(id);
}

channel::AccessToken Registrations::token_for(const Grant& grant)
{
    const Lock lock(mutex_);
    const auto entry = allowed_.find(grant.registration);
    if (entry == allowed_.end()) {
        throw Error(Status::freed, "the key's registration has ended");
    }
    return {.span = entry->second.span, .newest = std::min(entry->second.newest, grant.newest)};
}

} // namespace ipcx::exporter
