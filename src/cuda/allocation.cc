#include "cuda/allocation.h"

#include "cuda/driver.h"
#include "cuda/shareable.h"

#include <sys/uio.h>

#include <cerrno>

namespace ipcx::cuda {

Allocation allocation_at(uint64_t address)
{
    Allocation found;
    Span chunk;
    // The driver writes some of these with fewer bytes than they have.
    uint64_t memory_type = 0;
    uint64_t managed = 0;
    uint64_t handle_types = 0;

    std::array attributes{CU_POINTER_ATTRIBUTE_BUFFER_ID,
                          CU_POINTER_ATTRIBUTE_CONTEXT,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                          CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                          CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                          CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                          CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                          CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                          CU_POINTER_ATTRIBUTE_IS_MANAGED,
                          CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                          CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID};
    std::array<void*, attributes.size()> values{&found.id,    &found.context,    &found.device,
                                                &found.pool,  &found.span.start, &found.span.length,
                                                &chunk.start, &chunk.length,     &memory_type,
                                                &managed,     &handle_types,     &found.block_id};
    IPCX_CU(cuPointerGetAttributes, attributes.size(), attributes.data(), values.data(), address)
        .or_throw();

    if (memory_type == 0) {
        return {};
    }
    if (managed != 0) {
        found.allocator = Allocator::managed;
    } else if (found.pool != nullptr) {
        found.allocator = Allocator::pool;
    } else if (found.context == nullptr) {
        found.allocator = Allocator::vmm;
        found.reservation = std::exchange(found.span, chunk);
    } else {
        found.allocator =
            memory_type == CU_MEMORYTYPE_DEVICE ? Allocator::legacy : Allocator::pinned_host;
    }
    if (!found.span.contains({address, 1})) {
        return {};
    }

    found.is_on_host = memory_type == CU_MEMORYTYPE_HOST;
    found.has_descriptor_type = (handle_types & driver_type(ShareableType::descriptor)) != 0;
    if ((handle_types & driver_type(ShareableType::fabric)) != 0) {
        found.handle_type = ShareableType::fabric;
    } else if (found.has_descriptor_type) {
        found.handle_type = ShareableType::descriptor;
    }
    return found;
}

uint64_t buffer_id_at(uint64_t address) noexcept
{
    uint64_t id = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    void* value = &id;
    return IPCX_CU(cuPointerGetAttributes, 1, &attribute, &value, address) ? id : 0;
}

bool is_readable_by_cpu(Span span)
{
    std::array<char, 2> bytes{};
    const iovec to{bytes.data(), bytes.size()};
    // NOLINTBEGIN(performance-no-int-to-ptr)
    const std::array from{iovec{reinterpret_cast<void*>(span.start), 1},
                          iovec{reinterpret_cast<void*>(span.end() - 1), 1}};
    // NOLINTEND(performance-no-int-to-ptr)
    const ssize_t read = process_vm_readv(getpid(), &to, 1, from.data(), from.size(), 0);
    return read == std::ssize(bytes) || (read < 0 && errno != EFAULT);
}

bool is_graph_memory(const Allocation& allocation)
{
    if (allocation.allocator != Allocator::vmm || allocation.handle_type != ShareableType::none) {
        return false;
    }
    CUmemGenericAllocationHandle chunk = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!IPCX_CU(cuMemRetainAllocationHandle, &chunk,
                 reinterpret_cast<void*>(allocation.span.start))) {
        return true;
    }
    IPCX_CU(cuMemRelease, chunk).or_warn("a hold on a VMM chunk");
    return false;
}

bool device_can_write(const Allocation& allocation, int device)
{
    CUmemLocation location = access_for(device).location;
    if (allocation.allocator == Allocator::pool) {
        CUmemAccess_flags flags{};
        return IPCX_CU(cuMemPoolGetAccess, &flags, allocation.pool, &location) &&
               flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    unsigned long long flags = 0;
    return IPCX_CU(cuMemGetAccess, &flags, &location, allocation.span.start) &&
           flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

} // namespace ipcx::cuda
