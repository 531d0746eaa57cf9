// A block at device addresses, from which cuMemAlloc and pools cut their allocations.
#pragma once

#include "simcuda/core/address_space.h"
#include "simcuda/core/machine.h"

namespace simcuda {

struct Slab {
    Slab(AddressSpace& space, std::shared_ptr<Block> memory)
        : block(std::move(memory)), addresses(space, block->info().size)
    {
        unused.add(addresses.start(), addresses.size());
    }

    std::shared_ptr<Block> block;
    AddressRange addresses;
    FreeList unused;
    size_t used_bytes = 0;
};

class SlabPiece {
public:
    static constexpr size_t alignment = 512;

    // Null if the slab has no room.
    static std::unique_ptr<SlabPiece> cut(const std::shared_ptr<Slab>& slab, size_t size)
    {
        size = round_up(size, alignment);
        const auto start = slab->unused.take(size, alignment);
        return std::unique_ptr<SlabPiece>(start ? new SlabPiece(slab, *start, size) : nullptr);
    }

    SlabPiece(const SlabPiece&) = delete;
    SlabPiece& operator=(const SlabPiece&) = delete;
    ~SlabPiece()
    {
        slab_->unused.add(start_, size_);
        slab_->used_bytes -= size_;
    }

    CUdeviceptr start() const { return start_; }
    const Slab& slab() const { return *slab_; }

private:
    SlabPiece(std::shared_ptr<Slab> slab, CUdeviceptr start, size_t size)
        : slab_(std::move(slab)), start_(start), size_(size)
    {
        slab_->used_bytes += size_;
    }

    std::shared_ptr<Slab> slab_;
    CUdeviceptr start_;
    size_t size_;
};

} // namespace simcuda
