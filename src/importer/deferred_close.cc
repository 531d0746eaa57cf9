#include "importer/deferred_close.h"

#include "cuda/device.h"
#include "cuda/patch.h"
#include "util/log.h"

#include <algorithm>
#include <bit>

namespace ipcx::importer {
namespace {

using cuda::nvml::Activity;
using namespace std::chrono_literals;

constexpr Duration poll_interval = 250ms;
constexpr Duration poll_interval_when_short = 25ms;

Activity activity_on(uint64_t devices, cuda::nvml::WallTime since)
{
    Activity all = Activity::idle;
    for (; devices != 0 && all != Activity::busy; devices &= devices - 1) {
        all = std::max(
            all, cuda::nvml::activity_since(cuda::devices()[std::countr_zero(devices)], since));
    }
    return all;
}

} // namespace

DeferredClose::DeferredClose(const CacheSettings& settings, RegionTable& table)
    : is_enabled_(!settings.reclaim_threshold),
      rescues_allocations_(settings.reclaim_threshold != unlimited), table_(table)
{
}

bool DeferredClose::note_freed(const cuda::Uuid& gpu, const channel::Identity& exporter,
                               uint64_t bytes)
{
    const Lock lock(mutex_);
    if (!is_enabled_ || table_.deferred_on(gpu).bytes == 0) {
        return false;
    }
    Need& need = needs_[gpu];
    const bool was_little = need.all_freed_bytes() < least_large_allocation;
    need.freed_bytes[exporter] = bytes;
    return was_little && need.all_freed_bytes() >= least_large_allocation;
}

void DeferredClose::forget(const channel::Identity& exporter) noexcept
{
    const Lock lock(mutex_);
    for (auto& [gpu, need] : needs_) {
        need.freed_bytes.erase(exporter);
    }
}

bool DeferredClose::on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack)
{
    const Lock lock(mutex_);
    if (!rescues_allocations_ || !table_.release_freed(gpu, ack)) {
        return false;
    }
    needs_.erase(gpu);
    return true;
}

void DeferredClose::forget_closed() noexcept
{
    const Lock lock(mutex_);
    std::erase_if(needs_,
                  [&](const auto& each) { return table_.deferred_on(each.first).bytes == 0; });
}

Time DeferredClose::poll()
{
    if (!is_enabled_) {
        return Time::max();
    }
    forget_closed();
    const Lock lock(mutex_);
    if (Clock::now() < next_poll_) {
        return next_poll_;
    }
    std::optional<Duration> soonest;
    for (const cuda::Uuid& gpu : table_.gpus_with_deferred()) {
        if (const std::optional<Duration> wait = look_at(gpu)) {
            soonest = std::min(soonest.value_or(*wait), *wait);
        }
    }
    return soonest ? next_poll_ = Clock::now() + *soonest : Time::max();
}

std::optional<Duration> DeferredClose::look_at(const cuda::Uuid& gpu)
{
    const CloseQueues::Deferred deferred = table_.deferred_on(gpu);
    Need& need = needs_[gpu];
    const uint64_t held = std::max(deferred.bytes, need.all_freed_bytes());
    if (held < least_large_allocation) {
        return std::nullopt;
    }
    if (deferred.bytes >= least_large_allocation) {
        cuda::request(cuda::Patch::chunk_creation);
    }
    Activity activity = Activity::busy;
    try {
        if (held > cuda::nvml::free_memory(gpu)) {
            // From now on, because a kernel may have begun just before the memory was freed.
            need.short_since = need.short_since.value_or(cuda::nvml::WallTime::clock::now());
            activity = activity_on(deferred.devices, *need.short_since);
        }
    } catch (const Error& error) {
        IPCX_LOG(debug, "keeping freed memory of peers mapped: %s", error.what());
    }
    if (activity == Activity::idle) {
        table_.release_freed(gpu, nullptr);
        needs_.erase(gpu);
        return std::nullopt;
    }
    if (activity != Activity::not_yet_sampled) {
        need.short_since.reset();
    }
    return need.short_since ? poll_interval_when_short : poll_interval;
}

uint64_t DeferredClose::Need::all_freed_bytes() const
{
    uint64_t sum = 0;
    for (const auto& [exporter, bytes] : freed_bytes) {
        sum += bytes;
    }
    return sum;
}

} // namespace ipcx::importer
