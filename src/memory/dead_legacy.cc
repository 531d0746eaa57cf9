#include "memory/dead_legacy.h"

#include "cuda/device.h"
#include "util/log.h"

#include <algorithm>
#include <bit>

namespace ipcx::memory {
namespace {

using cuda::nvml::Activity;
using namespace std::chrono_literals;

constexpr Duration poll_interval = 250ms;
constexpr Duration poll_interval_when_short = 25ms;

Activity activity_on(uint64_t devices, cuda::nvml::WallTime since)
{
    Activity all = Activity::idle;
    for (; devices != 0 && all != Activity::busy; devices &= devices - 1) {
        const Activity one =
            cuda::nvml::activity_since(cuda::devices()[std::countr_zero(devices)].uuid, since);
        all = one == Activity::idle ? all : one;
    }
    return all;
}

} // namespace

DeadLegacy::DeadLegacy(std::optional<uint64_t> threshold, RegionTable& table, Reclaimer& reclaimer)
    : threshold_(threshold), table_(table), reclaimer_(reclaimer)
{
}

void DeadLegacy::add(const std::shared_ptr<Region>& region, uint64_t held_by_all, const Ack& ack)
{
    const std::lock_guard lock(mutex_);
    Gpu& gpu = gpus_[region->gpu()];
    const bool mattered = gpu.matters();
    uint64_t& owners = gpu.held_by_all[region->owner()];
    gpu.regions.push_back(region);
    gpu.bytes += region->span().length;
    bytes_ += region->span().length;
    gpu.devices |= region->devices();
    gpu.owners_bytes += held_by_all - std::exchange(owners, held_by_all);
    if (!threshold_ && !mattered && gpu.matters()) {
        reclaimer_.wake(); // To start polling.
    }
    close_past_threshold(ack);
}

bool DeadLegacy::on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack)
{
    const std::lock_guard lock(mutex_);
    const auto entry = gpus_.find(gpu);
    if (threshold_ || entry == gpus_.end()) {
        return false;
    }
    entry->second.refused.push_back(ack);
    next_poll_ = {};
    reclaimer_.wake();
    return true;
}

void DeadLegacy::on_surplus()
{
    if (threshold_ && table_.surplus_bytes() != 0) {
        const std::lock_guard lock(mutex_);
        close_past_threshold(nullptr);
    }
}

void DeadLegacy::close_all_in(const cuda::Context* context)
{
    if (is_empty()) {
        return;
    }
    std::vector<Revoked> candidates = table_.revoke_surplus(context);
    std::vector<Ack> refused; // Answered once the closing is done.
    {
        const std::lock_guard lock(mutex_);
        for (const auto& [uuid, gpu] : gpus_) {
            refused.insert(refused.end(), gpu.refused.begin(), gpu.refused.end());
        }
        std::ranges::move(take_all(), std::back_inserter(candidates));
    }
    for (const Revoked& revoked : candidates) {
        if ((context != nullptr && !revoked.region->is_open_only_in(*context)) ||
            !reclaimer_.close_now(revoked, Clock::now())) {
            add(revoked.region, 0, nullptr);
        }
    }
}

std::optional<Time> DeadLegacy::poll_pressure()
{
    const auto matters = [](const Gpus::value_type& entry) { return entry.second.matters(); };
    const auto is_short = [](const Gpus::value_type& entry) {
        return entry.second.short_since.has_value();
    };
    const std::lock_guard lock(mutex_);
    if (threshold_ || std::ranges::none_of(gpus_, matters)) {
        return std::nullopt;
    }
    if (Clock::now() >= next_poll_) {
        for (auto entry = gpus_.begin(); entry != gpus_.end();) {
            close_if_in_the_way(entry++);
        }
        next_poll_ = Clock::now() + (std::ranges::any_of(gpus_, is_short) ? poll_interval_when_short
                                                                          : poll_interval);
    }
    return next_poll_;
}

void DeadLegacy::forget_regions()
{
    const std::lock_guard lock(mutex_);
    gpus_.clear();
    bytes_ = 0;
}

void DeadLegacy::take(Gpus::iterator gpu, std::vector<Revoked>& taken)
{
    // Once the room is there, nothing below can fail and lose a region.
    taken.reserve(taken.size() + gpu->second.regions.size());
    for (std::shared_ptr<Region>& region : gpu->second.regions) {
        taken.push_back({std::move(region), {}});
    }
    bytes_ -= gpu->second.bytes;
    gpus_.erase(gpu);
}

std::vector<Revoked> DeadLegacy::take_all()
{
    std::vector<Revoked> taken;
    while (!gpus_.empty()) {
        take(gpus_.begin(), taken);
    }
    return taken;
}

void DeadLegacy::close_past_threshold(const Ack& ack)
{
    if (threshold_ && bytes_ + table_.surplus_bytes() > *threshold_) {
        reclaimer_.close_soon(table_.revoke_surplus(nullptr), ack);
        reclaimer_.close_soon(take_all(), ack);
    }
}

void DeadLegacy::close_if_in_the_way(Gpus::iterator entry)
{
    Gpu& gpu = entry->second;
    Activity activity = Activity::busy;
    try {
        if (!gpu.refused.empty() ||
            (gpu.matters() && gpu.pressure() > cuda::nvml::free_memory(entry->first))) {
            // From now on, because a kernel may have begun just before the memory was freed.
            gpu.short_since = gpu.short_since.value_or(cuda::nvml::WallTime::clock::now());
            activity = activity_on(gpu.devices, *gpu.short_since);
        }
    } catch (const Error& error) {
        IPCX_LOG(debug, "keeping freed memory of peers mapped: %s", error.what());
    }
    if (activity == Activity::busy) {
        gpu.refused.clear();
        gpu.short_since.reset();
    } else if (activity == Activity::idle) {
        const Ack all = std::make_shared<Acknowledgement>([refused = gpu.refused] {});
        std::vector<Revoked> due;
        take(entry, due);
        reclaimer_.close_soon(std::move(due), all);
    }
}

} // namespace ipcx::memory
