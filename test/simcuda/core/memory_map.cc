#include "simcuda/core/memory_map.h"

#include "simcuda/core/driver.h"

namespace simcuda {
namespace {

Region in_block(MemoryKind kind, std::shared_ptr<Block> block, size_t offset, size_t size)
{
    Region region;
    region.kind = kind;
    region.size = size;
    region.device = block->info().device;
    region.bytes = {block, block->bytes() + offset};
    region.block = std::move(block);
    return region;
}

} // namespace

Region Region::of_piece(MemoryKind kind, std::unique_ptr<SlabPiece> piece, size_t size)
{
    const Slab& slab = piece->slab();
    Region region = in_block(kind, slab.block, piece->start() - slab.addresses.start(), size);
    region.start = piece->start();
    region.piece = std::move(piece);
    return region;
}

Region Region::of_import(MemoryKind kind, const ImportKey& key, std::shared_ptr<Block> block,
                         size_t offset, size_t size)
{
    const size_t block_size = block->info().size;
    require(size != 0 && offset < block_size && size <= block_size - offset);
    Region region = in_block(kind, std::move(block), offset, size);
    region.addresses = std::make_unique<AddressRange>(driver().addresses, block_size);
    region.start = region.addresses->start() + offset;
    region.import_key = key;
    return region;
}

CUmemAccess_flags Region::rights_of(const Context* accessor) const
{
    if (chunk || pool) {
        const Access& access = pool ? pool->access : chunk_access;
        return accessor != nullptr ? access.of(accessor->device) : access.widest();
    }
    const bool reachable = accessor == nullptr || is_host() || kind == MemoryKind::managed ||
                           accessor == context || accessor->peers.contains(context->id);
    return reachable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

Region& MemoryMap::add(Region region)
{
    const CUdeviceptr start = region.start;
    region.buffer_id = ++last_buffer_id_;
    if (region.import_key) {
        imports_.emplace(*region.import_key, start);
    }
    return regions_.emplace(start, std::move(region)).first->second;
}

void MemoryMap::remove(CUdeviceptr start)
{
    if (const auto& key = regions_.at(start).import_key) {
        imports_.erase(*key);
    }
    regions_.erase(start);
}

void MemoryMap::remove_all_of(const Context& context)
{
    for (auto next = regions_.begin(); next != regions_.end();) {
        const Region& region = (next++)->second;
        if (region.context == &context) {
            remove(region.start);
        }
    }
}

Region* MemoryMap::containing(CUdeviceptr address)
{
    const auto after = regions_.upper_bound(address);
    if (after == regions_.begin()) {
        return nullptr;
    }
    Region& region = std::prev(after)->second;
    return address < region.end() ? &region : nullptr;
}

Region* MemoryMap::allocated_at(CUdeviceptr address)
{
    Region* const region = containing(address);
    return region != nullptr && region->pool && region->free_is_queued ? nullptr : region;
}

Region* MemoryMap::starting_at(CUdeviceptr start)
{
    const auto found = regions_.find(start);
    return found != regions_.end() ? &found->second : nullptr;
}

Region* MemoryMap::imported_as(const ImportKey& key)
{
    const auto found = imports_.find(key);
    return found != imports_.end() ? starting_at(found->second) : nullptr;
}

bool MemoryMap::overlaps(CUdeviceptr start, size_t size)
{
    const auto next = regions_.lower_bound(start);
    return containing(start) != nullptr || (next != regions_.end() && next->first - start < size);
}

} // namespace simcuda
