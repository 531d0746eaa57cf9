#include "importer/close_queues.h"

#include "cuda/device.h"

#include <bit>
#include <utility>

namespace ipcx::importer {

static_assert(cuda::no_device == -1);

void CloseQueues::prepare_for(const cuda::Uuid& gpu, size_t device_count)
{
    due_.resize(device_count + 1);
    deferred_.try_emplace(gpu);
}

void CloseQueues::add(RegionList& only_region)
{
    CachedRegion& region = *only_region.front();
    region.in_queue_ = only_region.begin();
    region.queue_ = &nothing_to_close_;
    nothing_to_close_.splice(nothing_to_close_.end(), only_region);
}

void CloseQueues::defer(CachedRegion& region)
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

void CloseQueues::make_due(CachedRegion& region, const Ack& ack)
{
    IPCX_ASSERT(region.queue_ != nullptr && region.devices() != 0);
    const int device = region.handle_type() == HandleType::legacy
                           ? std::countr_zero(region.devices())
                           : cuda::no_device;
    move_to(due_[device + 1], region);
    has_news_ = true;
    hold(region.acks_, ack);
}

void CloseQueues::release_all()
{
    for (auto& [gpu, queue] : deferred_) {
        while (!queue.regions.empty()) {
            make_due(*queue.regions.front(), nullptr);
        }
    }
}

void CloseQueues::remove(CachedRegion& region)
{
    std::exchange(region.queue_, nullptr)->erase(region.in_queue_);
}

std::vector<RegionPtr> CloseQueues::due(int device) const
{
    if (due_.empty()) {
        return {};
    }
    return {due_[device + 1].begin(), due_[device + 1].end()};
}

std::vector<int> CloseQueues::devices_with_due() const
{
    std::vector<int> devices;
    for (int device = 0; device + 1 < std::ssize(due_); ++device) {
        if (!due_[device + 1].empty()) {
            devices.push_back(device);
        }
    }
    return devices;
}

CloseQueues::Deferred CloseQueues::deferred_on(const cuda::Uuid& gpu) const
{
    const auto queue = deferred_.find(gpu);
    return queue != deferred_.end() ? Deferred(queue->second) : Deferred();
}

std::vector<cuda::Uuid> CloseQueues::gpus_with_deferred() const
{
    std::vector<cuda::Uuid> gpus;
    for (const auto& [gpu, queue] : deferred_) {
        if (queue.bytes != 0) {
            gpus.push_back(gpu);
        }
    }
    return gpus;
}

void CloseQueues::list_deferred(std::vector<RegionPtr>& regions) const
{
    for (const auto& [gpu, queue] : deferred_) {
        regions.insert(regions.end(), queue.regions.begin(), queue.regions.end());
    }
}

void CloseQueues::move_to(RegionList& queue, CachedRegion& region)
{
    DeferredQueue& deferred = deferred_.at(region.gpu());
    if (region.queue_ == &deferred.regions) {
        deferred.bytes -= region.span().length;
        deferred.devices = deferred.bytes != 0 ? deferred.devices : 0;
        held_back_bytes_ -= region.span().length;
    }
    queue.splice(queue.end(), *std::exchange(region.queue_, &queue), region.in_queue_);
}

} // namespace ipcx::importer
