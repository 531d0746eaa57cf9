#include "memory/dead_legacy.h"

#include <algorithm>

namespace ipcx::memory {
namespace {

constexpr Duration poll_interval = std::chrono::milliseconds(250);

} // namespace

DeadLegacy::DeadLegacy(std::optional<uint64_t> threshold, RegionTable& table, Reclaimer& reclaimer)
    : threshold_(threshold), table_(table), reclaimer_(reclaimer)
{
}

void DeadLegacy::add(const std::shared_ptr<Region>& region, uint64_t free_memory, const Ack& ack)
{
    const std::lock_guard lock(mutex_);
    Grave& grave = graves_[region->gpu()];
    const bool mattered = grave.matters();
    grave.regions.push_back(region);
    grave.bytes += region->span().length;
    bytes_ += region->span().length;
    if (free_memory != unlimited) {
        grave.free_memory = free_memory;
    }
    if (!threshold_ && !mattered && grave.matters()) {
        reclaimer_.wake(); // To start polling.
    }
    reclaimer_.close_soon(take_due(), ack);
}

void DeadLegacy::on_pressure(const cuda::Uuid& gpu, uint64_t free_memory)
{
    const std::lock_guard lock(mutex_);
    if (const auto grave = graves_.find(gpu); grave != graves_.end()) {
        grave->second.free_memory = free_memory;
        reclaimer_.close_soon(take_due());
    }
}

void DeadLegacy::on_owner_ended(const peer::Identity& owner)
{
    if (!threshold_) {
        const std::lock_guard lock(mutex_);
        reclaimer_.close_soon(
            take_if([&](const Region& region) { return region.owner() == owner; }));
    }
}

void DeadLegacy::on_surplus()
{
    if (threshold_ && table_.surplus_bytes() != 0) {
        const std::lock_guard lock(mutex_);
        reclaimer_.close_soon(take_due());
    }
}

bool DeadLegacy::close_all_in(const cuda::Context& context)
{
    if (is_empty()) {
        return false;
    }
    std::vector<Revoked> candidates = table_.revoke_surplus(&context);
    {
        const std::lock_guard lock(mutex_);
        std::ranges::move(take_if([](const Region&) { return true; }),
                          std::back_inserter(candidates));
    }
    bool closed_any = false;
    for (const Revoked& revoked : candidates) {
        if (revoked.region->is_open_only_in(context) &&
            reclaimer_.close_now(revoked, Clock::now())) {
            closed_any = true;
        } else {
            add(revoked.region, unlimited, nullptr);
        }
    }
    return closed_any;
}

std::optional<Time> DeadLegacy::poll_pressure()
{
    const Time now = Clock::now();
    const std::lock_guard lock(mutex_);
    bool polls = false;
    for (const auto& [gpu, grave] : graves_) {
        if (threshold_ || !grave.matters()) {
            continue;
        }
        polls = true;
        if (const auto watch = now >= next_poll_ ? grave.regions.back()->watch() : nullptr) {
            watch->ask_pressure();
        }
    }
    if (now >= next_poll_) {
        next_poll_ = now + poll_interval;
    }
    return polls ? std::optional(next_poll_) : std::nullopt;
}

void DeadLegacy::forget_regions()
{
    const std::lock_guard lock(mutex_);
    for (auto& [gpu, grave] : graves_) {
        grave.regions.clear();
        grave.bytes = 0;
    }
    bytes_ = 0;
}

template <typename Predicate>
std::vector<Revoked> DeadLegacy::take_if(Predicate wanted)
{
    std::vector<Revoked> taken;
    for (auto& [gpu, grave] : graves_) {
        // Once the room is there, nothing below can fail and lose a region.
        taken.reserve(taken.size() + grave.regions.size());
        std::erase_if(grave.regions,
                      [&, &held = grave.bytes](const std::shared_ptr<Region>& region) {
                          if (!wanted(*region)) {
                              return false;
                          }
                          taken.push_back({region, {}});
                          held -= region->span().length;
                          bytes_ -= region->span().length;
                          return true;
                      });
    }
    return taken;
}

std::vector<Revoked> DeadLegacy::take_due()
{
    if (threshold_) {
        if (bytes_ + table_.surplus_bytes() <= *threshold_) {
            return {};
        }
        std::vector<Revoked> due = table_.revoke_surplus(nullptr);
        std::ranges::move(take_if([](const Region&) { return true; }), std::back_inserter(due));
        return due;
    }
    for (const auto& [gpu, grave] : graves_) {
        if (grave.bytes > grave.free_memory) {
            return take_if(
                [crowded = gpu](const Region& region) { return region.gpu() == crowded; });
        }
    }
    return {};
}

} // namespace ipcx::memory
