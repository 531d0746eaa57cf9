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

void Registrations::add_user_mapping(uint64_t id, Span span)
{
    const bool is_vmm = is_vmm_range(span);
    const Lock lock(mutex_);
    user_mappings_.insert(id);
    if (is_vmm) {
        vmm_ranges_.add(id, span);
    }
    has_seen_user_mapping_ = true;
}

std::optional<Span> Registrations::remove_user_mapping(uint64_t id) noexcept
{
    const Lock lock(mutex_);
    user_mappings_.erase(id);
    const std::optional<Span> range = vmm_ranges_.remove(id);
    const auto reached = allowed_.extract(id);
    return range || !reached ? range : reached.mapped().span;
}

bool Registrations::has_user_mapping(uint64_t id) noexcept
{
    const Lock lock(mutex_);
    return user_mappings_.contains(id);
}

bool Registrations::has(uint64_t id)
{
    const Lock lock(mutex_);
    return allowed_.contains(id);
}

Allowance Registrations::allowance_for(const Grant& grant)
{
    const Lock lock(mutex_);
    const auto entry = allowed_.find(grant.registration);
    if (entry == allowed_.end()) {
        throw Error(Status::freed, "the key's registration has ended");
    }
    const channel::AccessToken& allowed = entry->second;
    const uint64_t newest = std::min(allowed.newest, grant.newest);
    if (const auto range =
            grant.user_mapping != 0 ? vmm_ranges_.find(grant.user_mapping).lock() : nullptr) {
        return {.span = *range, .newest = newest, .has_newer_chunks = true};
    }
    return {.span = allowed.span, .is_for_host_memory = allowed.newest == 0, .newest = newest};
}

} // namespace ipcx::exporter
