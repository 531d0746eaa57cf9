// What lies at each address that the driver knows in this process.
#pragma once

#include "simcuda/core/access.h"
#include "simcuda/core/slab.h"

namespace simcuda {

struct Chunk;
struct Context;
struct Pool;

enum class MemoryKind {
    legacy,
    legacy_import,
    vmm,
    pool,
    pool_import,
    managed,
    pinned,
    registered,
    module_variable
};

// Two imports with the same key are one region.
using ImportKey = std::array<uint64_t, 3>;

struct Region {
    // An allocation cut from a slab.
    static Region of_piece(MemoryKind kind, std::unique_ptr<SlabPiece> piece, size_t size);
    // A part of another process's block, at addresses of its own.
    static Region of_import(MemoryKind kind, const ImportKey& key, std::shared_ptr<Block> block,
                            size_t offset, size_t size);

    CUdeviceptr end() const { return start + size; }
    bool is_host() const { return kind == MemoryKind::pinned || kind == MemoryKind::registered; }
    size_t block_offset() const { return bytes.get() - block->bytes(); }
    // What a kernel of that context may do here; with null, what a copy may.
    CUmemAccess_flags rights_of(const Context* accessor) const;

    MemoryKind kind = MemoryKind::legacy;
    CUdeviceptr start = 0;
    size_t size = 0;
    int device = 0;
    Context* context = nullptr; // The region dies with it. VMM and pool memory has none.
    uint64_t buffer_id = 0;
    // Where the CPU finds `start`. A copy of it keeps the memory for work that has begun.
    std::shared_ptr<std::byte> bytes;

    std::shared_ptr<Block> block;
    std::unique_ptr<SlabPiece> piece;
    std::unique_ptr<AddressRange> addresses;
    std::optional<ImportKey> import_key;
    std::shared_ptr<Chunk> chunk;
    std::shared_ptr<Pool> pool;
    Access chunk_access;
    size_t opens = 0;
    bool sync_memops = false;
    bool free_is_queued = false;
};

class MemoryMap {
public:
    // Gives the region its buffer id.
    Region& add(Region region);
    void remove(CUdeviceptr start);
    void remove_all_of(const Context& context);

    Region* containing(CUdeviceptr address);
    // The same for a driver call. Pool memory is gone for those as soon as its free is queued.
    Region* allocated_at(CUdeviceptr address);
    Region* starting_at(CUdeviceptr start);
    Region* imported_as(const ImportKey& key);
    bool overlaps(CUdeviceptr start, size_t size);
    const std::map<CUdeviceptr, Region>& regions() const { return regions_; }

private:
    std::map<CUdeviceptr, Region> regions_;
    std::map<ImportKey, CUdeviceptr> imports_;
    uint64_t last_buffer_id_ = 0;
};

} // namespace simcuda
