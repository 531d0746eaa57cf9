#include "uct/memory_type.h"

#include "cuda/allocation.h"
#include "cuda/context.h"
#include "cuda/device.h"
#include "util/log.h"

#include <bit>

namespace ipcx::uct {
namespace {

bool has_memory_domain(const char* component_name)
{
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    // UCT's handle is not constant, though a query changes nothing.
    auto* const component = std::bit_cast<uct_component_h>(find_component(component_name));
    return component != nullptr && ucx.uct_component_query(component, &attributes) == UCS_OK &&
           attributes.md_resource_count != 0;
}

ucs_status_t claim(Span span, ucs_sys_device_t device, uint8_t flags, layout::MemAttr& attributes)
{
    void* const base = reinterpret_cast<void*>(span.start);
    ucx.ucs_memtype_cache_update(base, span.length, UCS_MEMORY_TYPE_CUDA, device, flags);

    uct_md_mem_attr_t& answer = attributes.first_version;
    const auto set = [&](uint64_t field, auto& member, auto value) {
        if ((answer.field_mask & field) != 0) {
            member = value;
        }
    };
    set(UCT_MD_MEM_ATTR_FIELD_MEM_TYPE, answer.mem_type, UCS_MEMORY_TYPE_CUDA);
    set(UCT_MD_MEM_ATTR_FIELD_SYS_DEV, answer.sys_dev, device);
    set(UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS, answer.base_address, base);
    set(UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH, answer.alloc_length, span.length);
    set(UCT_MD_MEM_ATTR_FIELD_DMABUF_FD, answer.dmabuf_fd, UCT_DMABUF_FD_INVALID);
    set(UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET, answer.dmabuf_offset, size_t{0});
    set(layout::MemAttr::wants_mem_flags, attributes.mem_flags, flags);
    return UCS_OK;
}

// UCX remembers only the first chunk of a buffer that has several, and so examines it anew for
// every message, which takes longer than copying it. This extends what it has found to the other
// chunks.
ucs_status_t claim_chunks(const cuda::Allocation& first, Span buffer, layout::MemAttr& attributes)
{
    ucs_memory_info_t known{};
    if (first.span.contains(buffer) ||
        ucx.ucs_memtype_cache_lookup(reinterpret_cast<void*>(buffer.start), 1, &known) != UCS_OK ||
        known.type != UCS_MEMORY_TYPE_CUDA) {
        return UCS_ERR_INVALID_ADDR;
    }
    Span chunks = first.span;
    while (!chunks.contains(buffer)) {
        const cuda::Allocation next = cuda::allocation_at(chunks.end());
        if (next.allocator != cuda::Allocator::vmm || next.device != first.device ||
            next.handle_type != first.handle_type) {
            return UCS_ERR_INVALID_ADDR;
        }
        chunks.length += next.span.length;
    }
    return claim(chunks, known.sys_dev, known.mem_flags, attributes);
}

// Another memory domain would try to pin the claimed memory, and its failure would be the
// program's.
bool may_claim()
{
    static const bool has_no_obstacle = [] {
        const bool has_gdrcopy = has_memory_domain("gdr_copy");
        if (!has_gdrcopy && (ucx.release->minor >= 22 || !has_memory_domain("ib"))) {
            return true;
        }
        IPCX_LOG(diag,
                 "UCX goes on classing pool memory as managed, because its %s module might fail to "
                 "register it as GPU memory",
                 has_gdrcopy ? "gdrcopy" : "ib");
        return false;
    }();
    return has_no_obstacle;
}

} // namespace

ucs_status_t query_memory_type(Span buffer, layout::MemAttr& attributes) noexcept
{
    try {
        const cuda::Allocation allocation = cuda::allocation_at(buffer.start);
        if (allocation.allocator == cuda::Allocator::vmm) {
            return claim_chunks(allocation, buffer, attributes);
        }
        if (allocation.allocator != cuda::Allocator::pool ||
            allocation.handle_type == cuda::ShareableType::none) {
            return UCS_ERR_INVALID_ADDR;
        }
        if (allocation.device < 0 || allocation.device >= std::ssize(cuda::devices()) ||
            !allocation.span.contains(buffer) || !may_claim()) {
            return UCS_ERR_INVALID_ADDR;
        }
        if (const auto context = cuda::Context::on_device(allocation.device)) {
            const cuda::ContextScope scope(*context);
            cuda::synchronize_memory_operations();
        }
        // No flags, as UCX has it for pool memory: network adapters are not to register it.
        return claim(allocation.span, system_device_of(allocation.device), 0, attributes);
    } catch (...) {
        IPCX_LOG(debug, "leaving a buffer to UCX: %s", current_error().what());
        return UCS_ERR_INVALID_ADDR;
    }
}

} // namespace ipcx::uct
