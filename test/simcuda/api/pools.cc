// Memory pools and stream-ordered allocation.
//
// A second import of a pool gives the same handle and is counted; that of a pointer is not. A
// pointer is unknown once its free is queued, and cannot be exported before its pool was. An access
// batch that touches the owning device is rejected whole, and a recycled handle keeps its old
// access. A shareable pool shrinks, except where a peer has imported from it.
#include "simcuda/api/entry.h"
#include "simcuda/core/sharing.h"

using namespace simcuda;

namespace {

struct ExportedPointer {
    uint64_t pool_serial;
    BlockId slab;
    size_t offset;
    size_t size;
};

CUmemoryPool chosen_pool(int device)
{
    CUmemoryPool chosen = driver().chosen_pools.at(device);
    return chosen != nullptr ? chosen : driver().pools.default_of(device).handle;
}

void require_stream_order(const Stream& stream)
{
    stream.context().require_usable();
    require(!stream.capture, CUDA_ERROR_NOT_SUPPORTED);
    require_no_capture_in_the_way();
}

void allocate(CUdeviceptr* address, size_t size, CUmemoryPool handle, const Stream& stream)
{
    const std::shared_ptr<Pool> pool = driver().pools.at(handle);
    require_stream_order(stream);
    require(!pool->is_imported());
    out(address) = 0;
    if (size != 0) {
        Region region = Region::of_piece(MemoryKind::pool, pool->cut(size), size);
        region.pool = pool;
        *address = driver().memory.add(std::move(region)).start;
    }
}

void free_now(CUdeviceptr address, uint64_t buffer_id)
{
    const std::lock_guard lock(driver().mutex);
    const Region* region = driver().memory.starting_at(address);
    if (region != nullptr && region->buffer_id == buffer_id) {
        driver().memory.remove(address);
    }
}

// The pool keeps each slab that it has imported from until it is destroyed.
std::shared_ptr<Block> imported_slab(Pool& pool, BlockId id)
{
    if (!pool.imported_slabs.contains(id.serial)) {
        pool.imported_slabs.emplace(id.serial, driver().machine->open(id, BlockKind::slab));
    }
    return pool.imported_slabs.at(id.serial);
}

} // namespace

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties)
{
    return driver_call(__func__, [&] {
        require(handle != nullptr && properties != nullptr &&
                properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
        const int device = device_at(properties->location);
        const auto types = static_cast<unsigned>(properties->handleTypes);
        require(driver().settings.with_pools[device], CUDA_ERROR_NOT_SUPPORTED);
        require_handle_types(device, types);
        *handle = driver()
                      .pools.add(driver().machine->allocate({0, device, BlockKind::pool, types}))
                      .handle;
    });
}

PATCHABLE_ENTRY(cuMemPoolDestroy, CUmemoryPool handle)
{
    return driver_call(__func__, [&] {
        require_no_capture_in_the_way();
        driver().pools.destroy(handle);
        for (CUmemoryPool& chosen : driver().chosen_pools) {
            chosen = chosen == handle ? nullptr : chosen;
        }
    });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice ordinal)
{
    return driver_call(__func__,
                       [&] { out(handle) = driver().pools.default_of(device_of(ordinal)).handle; });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice ordinal)
{
    return driver_call(__func__, [&] { out(handle) = chosen_pool(device_of(ordinal)); });
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle)
{
    return driver_call(__func__, [&] {
        const int device = device_of(ordinal);
        const std::shared_ptr<Pool> pool = driver().pools.at(handle);
        require(pool->device() == device && !pool->is_imported());
        driver().chosen_pools.at(device) = handle;
    });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value)
{
    return driver_call(__func__, [&] {
        require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_NOT_SUPPORTED);
        driver().pools.at(handle)->release_threshold = out(static_cast<cuuint64_t*>(value));
    });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value)
{
    return driver_call(__func__, [&] {
        const std::shared_ptr<Pool> pool = driver().pools.at(handle);
        cuuint64_t& result = out(static_cast<cuuint64_t*>(value));
        if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
            result = pool->release_threshold;
        } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) {
            result = pool->reserved_bytes();
        } else {
            require(attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CUDA_ERROR_NOT_SUPPORTED);
            result = pool->used_bytes();
        }
    });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t bytes_to_keep)
{
    return driver_call(__func__, [&] { driver().pools.at(handle)->trim(bytes_to_keep); });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* batch, size_t count)
{
    return driver_call(__func__, [&] {
        require(batch != nullptr);
        const std::shared_ptr<Pool> pool = driver().pools.at(handle);
        const Access changed = pool->access.changed({batch, count}, pool->device());
        require(changed.of(pool->device()) == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                CUDA_ERROR_INVALID_DEVICE);
        pool->access = changed;
    });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool handle, CUmemLocation* location)
{
    return driver_call(__func__, [&] {
        out(flags) = driver().pools.at(handle)->access.of(device_at(out(location)));
    });
}

PATCHABLE_ENTRY(cuMemAllocAsync, CUdeviceptr* address, size_t size, CUstream stream_handle)
{
    return driver_call(__func__, [&] {
        const auto stream = Stream::at(stream_handle);
        allocate(address, size, chosen_pool(stream->context().device), *stream);
    });
}

PATCHABLE_ENTRY(cuMemAllocFromPoolAsync, CUdeviceptr* address, size_t size, CUmemoryPool pool,
                CUstream stream)
{
    return driver_call(__func__, [&] { allocate(address, size, pool, *Stream::at(stream)); });
}

static CUresult free_in_order(const char* call, CUdeviceptr address, CUstream stream_handle)
{
    return driver_call(call, [&] {
        const auto stream = Stream::at(stream_handle);
        if (address == 0) {
            return;
        }
        require_stream_order(*stream);
        Region* region = driver().memory.starting_at(address);
        if (region == nullptr || region->free_is_queued ||
            !(region->pool || region->kind == MemoryKind::legacy)) {
            throw Failure(CUDA_ERROR_INVALID_VALUE);
        }
        region->free_is_queued = true;
        stream->submit(
            {Engine::host, [address, id = region->buffer_id](CUresult) { free_now(address, id); }});
    });
}

PATCHABLE_ENTRY(cuMemFreeAsync, CUdeviceptr address, CUstream stream)
{
    return free_in_order(__func__, address, stream);
}

// A program that is built for per-thread default streams calls this one, which UCM does not hook.
extern "C" CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    return free_in_order(__func__, address, stream);
}

CUresult cuMemPoolExportToShareableHandle(void* shareable, CUmemoryPool handle,
                                          CUmemAllocationHandleType type, unsigned long long flags)
{
    return driver_call(__func__, [&] {
        const std::shared_ptr<Pool> pool = driver().pools.at(handle);
        require(flags == 0 && !pool->is_imported());
        export_block(*pool->identity, type, shareable);
        pool->was_exported = true;
    });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* handle, void* shareable,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags)
{
    return driver_call(__func__, [&] {
        require_no_capture_in_the_way();
        require(handle != nullptr && flags == 0);
        require(driver().settings.with_pools.any(), CUDA_ERROR_NOT_SUPPORTED);
        *handle = driver().pools.import(import_block(shareable, type, BlockKind::pool)).handle;
    });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        const Region* region = driver().memory.allocated_at(address);
        if (region == nullptr || region->kind != MemoryKind::pool || !region->pool->was_exported) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        out(data) = to_opaque<CUmemPoolPtrExportData>(
            ExportedPointer{region->pool->identity->id().serial, region->block->id(),
                            region->block_offset(), region->size});
        return CUDA_SUCCESS;
    });
}

// Imports are not counted, and are told apart by their place in the pool alone: a second one, even
// of a later allocation at that place, is the first one again.
PATCHABLE_ENTRY(cuMemPoolImportPointer, CUdeviceptr* address, CUmemoryPool handle,
                CUmemPoolPtrExportData* data)
{
    return driver_call(__func__, [&] {
        require_no_capture_in_the_way();
        const std::shared_ptr<Pool> pool = driver().pools.at(handle);
        const auto exported = from_opaque<ExportedPointer>(out(data));
        require(address != nullptr && pool->is_imported() &&
                exported.pool_serial == pool->identity->id().serial);
        const ImportKey key{exported.slab.serial, exported.offset,
                            reinterpret_cast<uint64_t>(handle)};
        Region* region = driver().memory.imported_as(key);
        if (region == nullptr) {
            region = &driver().memory.add(Region::of_import(MemoryKind::pool_import, key,
                                                            imported_slab(*pool, exported.slab),
                                                            exported.offset, exported.size));
            region->pool = pool;
        }
        require(exported.size <= region->block->info().size - exported.offset);
        region->size = std::max(region->size, exported.size);
        *address = region->start;
    });
}
