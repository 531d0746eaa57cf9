// Memory that belongs to a context: cuMemAlloc's, managed, pinned and registered.
//
// Device pointers fault on the CPU. A freed address is reused, with a new buffer id, and
// allocations of up to 1 MiB share 2 MiB blocks. Memory counts for all processes, and stays taken
// until the last mapping, handle or descriptor has gone. A free waits for all of the process's
// work, an unregistration for its own context's, and both stall new work meanwhile.
#include "simcuda/api/entry.h"

#include <sys/mman.h>

using namespace simcuda;

namespace {

constexpr size_t largest_small_allocation = granule / 2;

std::unique_ptr<SlabPiece> cut_legacy(Context& context, size_t size)
{
    require(size <= driver().settings.device_memory, CUDA_ERROR_OUT_OF_MEMORY);
    const bool small = size <= largest_small_allocation;
    if (small) {
        std::erase_if(context.small_slabs, [](const auto& slab) { return slab.expired(); });
        for (const auto& slab : context.small_slabs) {
            if (auto piece = SlabPiece::cut(slab.lock(), size)) {
                return piece;
            }
        }
    }
    const auto slab = std::make_shared<Slab>(
        driver().addresses, driver().machine->allocate(
                                {round_up(size, granule), context.device, BlockKind::legacy, 0}));
    if (small) {
        context.small_slabs.push_back(slab);
    }
    return SlabPiece::cut(slab, size);
}

std::shared_ptr<std::byte> map_host_pages(size_t size)
{
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    return {static_cast<std::byte*>(pages), [size](std::byte* start) { munmap(start, size); }};
}

Context& context_for_allocation(size_t size)
{
    Context& context = current_context();
    require_no_capture_in_the_way();
    require(size != 0);
    return context;
}

CUdeviceptr add_host_region(Context& context, MemoryKind kind, std::shared_ptr<std::byte> bytes,
                            size_t size)
{
    Region region;
    region.kind = kind;
    region.start = reinterpret_cast<CUdeviceptr>(bytes.get());
    region.size = size;
    region.device = context.device;
    region.context = &context;
    region.bytes = std::move(bytes);
    // The program may have unmapped these addresses while they were still registered.
    require(!driver().memory.overlaps(region.start, size),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    return driver().memory.add(std::move(region)).start;
}

void allocate_pinned(void** memory, size_t size)
{
    require(memory != nullptr);
    Context& context = context_for_allocation(size);
    *memory = reinterpret_cast<void*>(
        add_host_region(context, MemoryKind::pinned, map_host_pages(size), size));
}

void free_when_idle(const Region& region)
{
    const CUdeviceptr start = region.start;
    const uint64_t buffer_id = region.buffer_id;
    const Context& context = *region.context;
    require_no_capture_in_the_way();
    stall_until_idle(region.kind == MemoryKind::registered ? &context : nullptr);
    context.require_usable();
    const Region* still = driver().memory.starting_at(start);
    require(still != nullptr && still->buffer_id == buffer_id);
    driver().memory.remove(start);
}

void free_host(void* memory, MemoryKind kind, CUresult if_unknown)
{
    const Region* region = driver().memory.starting_at(reinterpret_cast<CUdeviceptr>(memory));
    if (region == nullptr || region->kind != kind) {
        throw Failure(if_unknown);
    }
    free_when_idle(*region);
}

} // namespace

CUresult cuMemGetInfo(size_t* free, size_t* total)
{
    return driver_call(__func__, [&] {
        const size_t free_bytes = driver().machine->free_bytes(current_context().device);
        if (free != nullptr) {
            *free = free_bytes;
        }
        if (total != nullptr) {
            *total = driver().settings.device_memory;
        }
    });
}

PATCHABLE_ENTRY(cuMemAlloc, CUdeviceptr* address, size_t size)
{
    return driver_call(__func__, [&] {
        require(address != nullptr);
        Context& context = context_for_allocation(size);
        Region region = Region::of_piece(MemoryKind::legacy, cut_legacy(context, size), size);
        region.context = &context;
        *address = driver().memory.add(std::move(region)).start;
    });
}

PATCHABLE_ENTRY(cuMemAllocManaged, CUdeviceptr* address, size_t size, unsigned flags)
{
    return driver_call(__func__, [&] {
        require(address != nullptr &&
                (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
        Context& context = context_for_allocation(size);
        *address = add_host_region(context, MemoryKind::managed, map_host_pages(size), size);
    });
}

PATCHABLE_ENTRY(cuMemFree, CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        if (address == 0) {
            return;
        }
        if (const Context* context = top_context()) {
            context->require_active();
        }
        const Region* region = driver().memory.starting_at(address);
        if (region == nullptr || region->free_is_queued) {
            throw Failure(CUDA_ERROR_INVALID_VALUE);
        }
        if (region->pool) {
            require_no_capture_in_the_way();
            driver().memory.remove(address);
        } else {
            require(region->kind == MemoryKind::legacy || region->kind == MemoryKind::managed);
            free_when_idle(*region);
        }
    });
}

CUresult cuMemHostAlloc(void** memory, size_t size, unsigned /*flags*/)
{
    return driver_call(__func__, [&] { allocate_pinned(memory, size); });
}

CUresult cuMemAllocHost(void** memory, size_t size)
{
    return driver_call(__func__, [&] { allocate_pinned(memory, size); });
}

PATCHABLE_ENTRY(cuMemFreeHost, void* memory)
{
    return driver_call(__func__, [&] {
        if (memory != nullptr) {
            free_host(memory, MemoryKind::pinned, CUDA_ERROR_INVALID_VALUE);
        }
    });
}

CUresult cuMemHostRegister(void* memory, size_t size, unsigned /*flags*/)
{
    return driver_call(__func__, [&] {
        Context& context = context_for_allocation(size);
        require(memory != nullptr &&
                !driver().addresses.contains(reinterpret_cast<CUdeviceptr>(memory)));
        const std::shared_ptr<std::byte> borrowed(std::shared_ptr<void>(),
                                                  static_cast<std::byte*>(memory));
        add_host_region(context, MemoryKind::registered, borrowed, size);
    });
}

PATCHABLE_ENTRY(cuMemHostUnregister, void* memory)
{
    return driver_call(__func__, [&] {
        free_host(memory, MemoryKind::registered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned flags)
{
    return driver_call(__func__, [&] {
        current_context();
        const Region* region = driver().memory.containing(reinterpret_cast<CUdeviceptr>(memory));
        require(region != nullptr && region->is_host() && flags == 0);
        out(address) = reinterpret_cast<CUdeviceptr>(memory);
    });
}
