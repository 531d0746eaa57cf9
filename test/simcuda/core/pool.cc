#include "simcuda/core/pool.h"

#include "simcuda/core/driver.h"

namespace simcuda {
namespace {

constexpr size_t slab_unit = size_t{32} << 20;

} // namespace

std::unique_ptr<SlabPiece> Pool::cut(size_t size)
{
    require(size <= driver().settings.device_memory, CUDA_ERROR_OUT_OF_MEMORY);
    for (const auto& slab : slabs) {
        if (auto piece = SlabPiece::cut(slab, size)) {
            return piece;
        }
    }
    auto block = driver().machine->allocate(
        {round_up(size, slab_unit), device(), BlockKind::slab, identity->info().handle_types});
    slabs.push_back(std::make_shared<Slab>(driver().addresses, std::move(block)));
    return SlabPiece::cut(slabs.back(), size);
}

void Pool::trim(size_t bytes_to_keep)
{
    size_t reserved = reserved_bytes();
    std::erase_if(slabs, [&](const std::shared_ptr<Slab>& slab) {
        const size_t size = slab->addresses.size();
        if (slab->used_bytes != 0 || reserved - size < bytes_to_keep ||
            driver().machine->is_held_elsewhere(*slab->block)) {
            return false;
        }
        reserved -= size;
        return true;
    });
}

size_t Pool::reserved_bytes() const
{
    size_t bytes = 0;
    for (const auto& slab : slabs) {
        bytes += slab->addresses.size();
    }
    return bytes;
}

size_t Pool::used_bytes() const
{
    size_t bytes = 0;
    for (const auto& slab : slabs) {
        bytes += slab->used_bytes;
    }
    return bytes;
}

Pool& PoolTable::add(std::shared_ptr<Block> identity)
{
    auto pool = std::make_shared<Pool>();
    pool->identity = std::move(identity);
    if (retired_.empty()) {
        pool->handle = new_handle<CUmemoryPool>();
    } else {
        pool->handle = retired_.back().handle;
        pool->access = retired_.back().access;
        retired_.pop_back();
    }
    pool->access.set(pool->device(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    pools_.emplace(pool->handle, pool);
    return *pool;
}

Pool& PoolTable::import(std::shared_ptr<Block> identity)
{
    for (const auto& [handle, pool] : pools_) {
        if (pool->is_imported() && pool->identity->id().serial == identity->id().serial) {
            ++pool->imports;
            return *pool;
        }
    }
    return add(std::move(identity));
}

void PoolTable::destroy(CUmemoryPool handle)
{
    const std::shared_ptr<Pool> pool = at(handle);
    require(!pool->is_default);
    if (pool->is_imported()) {
        for (const auto& [address, region] : driver().memory.regions()) {
            require(region.pool != pool);
        }
    }
    if (--pool->imports != 0) {
        return;
    }
    retired_.push_back({handle, pool->access});
    retired_.back().access.set(pool->device(), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    pools_.erase(handle);
}

std::shared_ptr<Pool> PoolTable::at(CUmemoryPool handle) const
{
    require(handle != nullptr);
    return find_handle(pools_, handle, "pool");
}

Pool& PoolTable::default_of(int device)
{
    require(driver().settings.with_pools[device], CUDA_ERROR_NOT_SUPPORTED);
    for (const auto& [handle, pool] : pools_) {
        if (pool->is_default && pool->device() == device) {
            return *pool;
        }
    }
    Pool& pool = add(driver().machine->allocate({0, device, BlockKind::pool, 0}));
    pool.is_default = true;
    return pool;
}

void PoolTable::trim_to_thresholds()
{
    for (const auto& [handle, pool] : pools_) {
        pool->trim(pool->release_threshold);
    }
}

} // namespace simcuda
