#include "rkey/grant.h"

#include "cuda/allocation.h"
#include "util/status.h"

namespace ipcx {

Span require_granted(const Allowance& allowance, Span span)
{
    if (!allowance.span.contains(span)) {
        throw Error(Status::bad_range, "the range lies outside the key");
    }
    Span granted{span.start, 0};
    do {
        const cuda::Allocation there = cuda::allocation_at(granted.end());
        const bool is_host = there.allocator == cuda::Allocator::none ||
                             there.allocator == cuda::Allocator::pinned_host;
        const bool is_allowed_gpu_memory =
            !is_host && (there.id <= allowance.newest ||
                         (allowance.has_newer_chunks && there.allocator == cuda::Allocator::vmm));
        if (allowance.is_for_host_memory ? !is_host : !is_allowed_gpu_memory) {
            throw Error(Status::freed,
                        "the key's owner has freed the memory, or has no chunk there");
        }
        if (is_host) {
            return allowance.span;
        }
        granted.start = std::min(granted.start, there.span.start);
        granted.length = there.span.end() - granted.start;
    } while (granted.end() < span.end());
    return granted;
}

} // namespace ipcx
