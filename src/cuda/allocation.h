// What the driver knows about an address in this process.
#pragma once

#include "cuda/types.h"
#include "util/span.h"

namespace ipcx::cuda {

enum class Allocator : uint8_t { none, legacy, vmm, pool, managed, pinned_host };

struct Allocation {
    Allocator allocator = Allocator::none;
    ShareableType handle_type = ShareableType::none; // How a VMM chunk or a pool can be exported.
    bool has_descriptor_type = false;                // Also where `handle_type` is fabric.
    int device = no_device;
    uint64_t id = 0;       // Never reused in this process.
    uint64_t block_id = 0; // Of the physical memory.
    bool is_on_host = false;
    Span span;        // For VMM, one chunk,
    Span reservation; // and the range that it is mapped in.
    CUcontext context = nullptr;
    CUmemoryPool pool = nullptr;
};

// One driver call, which needs no context. Throws only if the driver fails.
Allocation allocation_at(uint64_t address);

// Only the `id` of the allocation at the address, or zero if there is none, in half the time.
uint64_t buffer_id_at(uint64_t address) noexcept;

// Whether the CPU can read the first and the last byte. The driver cannot tell pageable memory from
// freed GPU memory, or from a reservation without chunks. If Linux will not say, this gives true.
bool is_readable_by_cpu(Span span);

// Whether a graph's allocation node has made it. Such memory looks like a VMM chunk.
bool is_graph_memory(const Allocation& allocation);

// Whether a kernel on `device` may read and write a VMM chunk or a pool's allocation.
bool device_can_write(const Allocation& allocation, int device);

} // namespace ipcx::cuda
