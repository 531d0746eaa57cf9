#include "importer/mapping/pool.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

class PoolAllocation final : public Mapping {
public:
    PoolAllocation(std::shared_ptr<cuda::ImportedPool> pool, const cuda::Blob& export_data)
        : pool_(std::move(pool)), pointer_(*pool_, export_data)
    {
    }

    DeviceMapping open(const cuda::Context& context) override
    {
        pool_->grant_access(context.device);
        return {pointer_.address(), std::nullopt};
    }

private:
    std::shared_ptr<cuda::ImportedPool> pool_;
    cuda::ImportedPointer pointer_;
};

} // namespace

std::unique_ptr<Mapping> Pools::map(ExporterClient& exporter, const PackedRkey& key)
{
    const std::shared_ptr<Slot> slot = slot_for(key);
    Lock lock(slot->mutex);
    slot->unused_since.reset();
    if (std::shared_ptr<cuda::ImportedPool> known = slot->pool) {
        lock.unlock();
        try {
            return std::make_unique<PoolAllocation>(std::move(known), key.handle);
        } catch (const Error&) {
            // The exporter may have a new pool under an old one's handle; the driver then refuses.
            lock.lock();
        }
    }

    std::shared_ptr<cuda::ImportedPool> pool = slot->pool =
        std::make_shared<cuda::ImportedPool>(exporter.export_pool());
    lock.unlock();
    return std::make_unique<PoolAllocation>(std::move(pool), key.handle);
}

Time Pools::sweep(Duration idle) noexcept
{
    const Time now = Clock::now();
    Time again = Time::max();
    Lock table(mutex_);
    for (auto entry = slots_.begin(); entry != slots_.end();) {
        std::shared_ptr<Slot> slot = entry->second;
        table.unlock();
        bool empty = false;
        if (!slot->mutex.try_lock()) {
            again = std::min(again, now + linger);
        } else if (const Lock lock(slot->mutex, std::adopt_lock); slot->pool.use_count() <= 1) {
            const Time due = slot->unused_since.emplace(slot->unused_since.value_or(now)) + idle;
            empty = due <= now || !slot->pool;
            if (empty) {
                slot->pool.reset();
            } else {
                again = std::min(again, due);
            }
        }
        table.lock();
        // Whoever else holds the slot keeps the entry, and with it our place in the table.
        const bool ours_alone = slot.use_count() == 2;
        if (empty && ours_alone) {
            const Lock lock(slot->mutex);
            empty = !slot->pool;
        }
        entry = empty && ours_alone ? slots_.erase(entry) : std::next(entry);
    }
    return again;
}

std::shared_ptr<Pools::Slot> Pools::slot_for(const PackedRkey& key)
{
    const Lock lock(mutex_);
    const Name name{key.exporter, key.pool};
    const auto known = slots_.find(name);
    return known != slots_.end() ? known->second
                                 : slots_.emplace(name, std::make_shared<Slot>()).first->second;
}

} // namespace ipcx::importer
