// The table's queues of regions that have chunks to close.
#include "importer/region_table.h"

#include "cuda/device.h"
#include "util/counters.h"
#include "util/log.h"

#include <bit>

namespace ipcx::importer {

static_assert(cuda::no_device == -1);

std::vector<RegionPtr> RegionTable::due(int device)
{
    const Lock lock(mutex_);
    if (due_.empty()) {
        return {};
    }
    return {due_[device + 1].begin(), due_[device + 1].end()};
}

std::vector<int> RegionTable::devices_with_due()
{
    const Lock lock(mutex_);
    std::vector<int> devices;
    for (int device = 0; device + 1 < std::ssize(due_); ++device) {
        if (!due_[device + 1].empty()) {
            devices.push_back(device);
        }
    }
    return devices;
}

std::vector<RegionPtr> RegionTable::closing()
{
    const Lock lock(mutex_);
    return {list_of(State::closing).begin(), list_of(State::closing).end()};
}

RegionTable::Deferred RegionTable::deferred_on(const cuda::Uuid& gpu)
{
    const Lock lock(mutex_);
    const auto queue = deferred_.find(gpu);
    return queue != deferred_.end() ? Deferred(queue->second) : Deferred();
}

std::vector<cuda::Uuid> RegionTable::gpus_with_deferred()
{
    const Lock lock(mutex_);
    std::vector<cuda::Uuid> gpus;
    for (const auto& [gpu, queue] : deferred_) {
        if (queue.bytes != 0) {
            gpus.push_back(gpu);
        }
    }
    return gpus;
}

void RegionTable::release_deferred(const cuda::Uuid& gpu, const Ack& ack) noexcept
{
    const Lock lock(mutex_);
    if (const auto queue = deferred_.find(gpu); queue != deferred_.end()) {
        release(queue->second, ack);
    }
}

std::vector<RegionPtr> RegionTable::deferred_in(const cuda::Context* context)
{
    Lock lock(mutex_);
    std::vector<RegionPtr> regions(list_of(State::surplus).begin(), list_of(State::surplus).end());
    for (const auto& [gpu, queue] : deferred_) {
        regions.insert(regions.end(), queue.regions.begin(), queue.regions.end());
    }
    lock.unlock();
    std::erase_if(regions, [&](const RegionPtr& region) {
        return context != nullptr && !region->is_open_only_in(*context);
    });
    lock.lock();
    for (const RegionPtr& region : regions) {
        if (region->state_ == State::surplus) {
            evict(*region);
        }
    }
    lock.unlock();
    // A key may have taken a surplus region into use meanwhile.
    std::erase_if(regions, [](const RegionPtr& region) { return region->valid_chunks() != 0; });
    return regions;
}

bool RegionTable::try_close(const RegionPtr& region) noexcept
{
    const uint64_t bytes = region->close_invalid_chunks();
    if (bytes != 0) {
        IPCX_LOG(debug, "closed %" PRIu64 " bytes of " IPCX_SPAN_FORMAT " of peer %s", bytes,
                 IPCX_SPAN_ARGUMENTS(region->span()),
                 channel::IdentityText(region->exporter()).c_str());
    }
    std::vector<Ack> acks; // Sent after the lock is released.
    const Lock lock(mutex_);
    IPCX_ASSERT(mapped_bytes_ >= bytes);
    mapped_bytes_ -= bytes;
    count(Counter::reclaimed_bytes, bytes);
    uncount(Counter::mapped_bytes, bytes);

    const bool is_done = !region->has_chunks_to_close();
    // For a lent pointer the exporter would wait in vain.
    if (is_done || region->has_lent_pointers()) {
        acks.swap(region->acks_);
    }
    if (is_done && region->queue_ != nullptr) {
        move_to(nothing_to_close_, *region);
        if (region->is_closed()) {
            erase(*region);
        }
    }
    return is_done;
}

void RegionTable::move_to(List& queue, CachedRegion& region)
{
    DeferredQueue& deferred = deferred_.at(region.gpu());
    if (region.queue_ == &deferred.regions) {
        deferred.bytes -= region.span().length;
        deferred.devices = deferred.bytes != 0 ? deferred.devices : 0;
        held_back_bytes_ -= region.span().length;
    }
    queue.splice(queue.end(), *std::exchange(region.queue_, &queue), region.in_queue_);
}

void RegionTable::defer(CachedRegion& region)
{
    IPCX_ASSERT(region.queue_ == &nothing_to_close_);
    DeferredQueue& queue = deferred_.at(region.gpu());
    move_to(queue.regions, region);
    const bool was_little = queue.bytes < least_large_allocation;
    queue.bytes += region.span().length;
    queue.devices |= region.devices();
    held_back_bytes_ += region.span().length;
    if (was_little && queue.bytes >= least_large_allocation) {
        has_news_ = true;
    }
}

void RegionTable::make_due(CachedRegion& region, const Ack& ack)
{
    IPCX_ASSERT(region.queue_ != nullptr && region.devices() != 0);
    const int device = region.handle_type() == HandleType::legacy
                           ? std::countr_zero(region.devices())
                           : cuda::no_device;
    move_to(due_[device + 1], region);
    has_news_ = true;
    try {
        if (ack && (region.acks_.empty() || region.acks_.back() != ack)) {
            region.acks_.push_back(ack);
        }
    } catch (const std::bad_alloc&) {
        // The exporter goes on a little early.
    }
}

void RegionTable::release(DeferredQueue& queue, const Ack& ack)
{
    while (!queue.regions.empty()) {
        make_due(*queue.regions.front(), ack);
    }
    IPCX_ASSERT(queue.bytes == 0);
}

void RegionTable::erase(CachedRegion& region)
{
    IPCX_ASSERT(region.state_ == State::closing);
    for (size_t index = 0; index < region.chunk_count(); ++index) {
        auto [entry, end] = index_.equal_range({region.exporter(), region.chunk(index).span.start});
        while (entry != end) {
            entry = entry->second.region.get() == &region ? index_.erase(entry) : std::next(entry);
        }
    }
    list_of(State::closing).erase(region.in_state_);
    std::exchange(region.queue_, nullptr)->erase(region.in_queue_);
    uncount(Counter::mapped_regions);
}

} // namespace ipcx::importer
