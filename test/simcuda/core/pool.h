#pragma once

#include "simcuda/core/memory_map.h"

namespace simcuda {

// Its allocations keep it alive after cuMemPoolDestroy.
struct Pool {
    std::unique_ptr<SlabPiece> cut(size_t size);
    // Gives unused slabs back to the device, but none that another process has imported from.
    void trim(size_t bytes_to_keep);
    size_t reserved_bytes() const;
    size_t used_bytes() const;

    int device() const { return identity->info().device; }
    bool is_imported() const { return !identity->created_here(); }

    CUmemoryPool handle = nullptr;
    std::shared_ptr<Block> identity;
    bool is_default = false;
    bool was_exported = false;
    unsigned imports = 1; // Each needs a destroy of its own.
    Access access;
    uint64_t release_threshold = 0;
    std::vector<std::shared_ptr<Slab>> slabs;
    std::map<uint64_t, std::shared_ptr<Block>> imported_slabs; // By serial.
};

class PoolTable {
public:
    // As in the driver, the new pool may get a destroyed one's handle, and its access with it.
    Pool& add(std::shared_ptr<Block> identity);
    // A second import of a pool gives the first again.
    Pool& import(std::shared_ptr<Block> identity);
    void destroy(CUmemoryPool handle);
    std::shared_ptr<Pool> at(CUmemoryPool handle) const;
    Pool& default_of(int device);

    // What the driver does whenever the program synchronises.
    void trim_to_thresholds();

    const std::map<CUmemoryPool, std::shared_ptr<Pool>>& all() const { return pools_; }

private:
    struct Retired {
        CUmemoryPool handle;
        Access access;
    };

    std::map<CUmemoryPool, std::shared_ptr<Pool>> pools_;
    std::vector<Retired> retired_;
};

} // namespace simcuda
