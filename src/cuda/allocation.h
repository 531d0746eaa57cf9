// Asks the driver what memory lies at an address of this process.
#pragma once

#include "cuda/types.h"
#include "util/span.h"

namespace ipcx::cuda {

// The kind of call that has allocated some memory. `legacy` is cuMemAlloc or cudaMalloc, `vmm` is
// cuMemCreate with cuMemMap, and `pool` is a stream-ordered memory pool. `none` means that the
// driver does not know the address, as with pageable host memory.
enum class Allocator : uint8_t { none, legacy, vmm, pool, managed, pinned_host };

// What the driver knows about one allocation or one VMM chunk.
struct Allocation {
    Allocator allocator = Allocator::none;

    // The type of handle by which a VMM chunk or a pool can be exported. It is `fabric` if the
    // memory allows both types.
    ShareableType handle_type = ShareableType::none;

    // True if the memory can be exported as a file descriptor, even if `handle_type` is `fabric`.
    bool has_descriptor_type = false;

    int device = no_device;

    // The driver's buffer id, which is never reused in this process.
    uint64_t id = 0;

    // The driver's id of the physical memory behind the addresses.
    uint64_t block_id = 0;

    bool is_on_host = false;

    // The addresses of the whole allocation. For VMM memory, the span is one chunk.
    Span span;

    // For VMM memory, the reserved address range in which the chunk is mapped.
    Span reservation;

    CUcontext context = nullptr;
    CUmemoryPool pool = nullptr;
};

// Describes the allocation that contains `address`, with one driver call that needs no context. An
// unknown address gives Allocator::none. Throws only if the driver fails.
Allocation allocation_at(uint64_t address);

// Returns the buffer id of the allocation that contains `address`, or zero if there is none. It
// takes half the time of `allocation_at`.
uint64_t buffer_id_at(uint64_t address) noexcept;

// Whether the CPU can read the first and the last byte of the span. This check is needed because
// the driver cannot tell pageable memory from freed GPU memory, or from a reservation without
// chunks. Returns true if Linux refuses to answer.
bool is_readable_by_cpu(Span span);

// Whether the allocation node of a CUDA graph has made this allocation. The pointer attributes of
// such memory look like those of a VMM chunk.
bool is_graph_memory(const Allocation& allocation);

// Whether a kernel on `device` may read and write the allocation, which must be a VMM chunk or come
// from a pool.
bool device_can_write(const Allocation& allocation, int device);

} // namespace ipcx::cuda
