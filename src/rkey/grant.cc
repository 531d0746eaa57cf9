#include "rkey/grant.h"

#include "cuda/allocation.h"
#include "util/status.h"

namespace ipcx {

Span require_granted(const channel::AccessToken& token, Span span)
{
    if (!token.span.contains(span)) {
        throw Error(Status::bad_range, "the range lies outside the key");
    }
    Span granted{span.start, 0};
    do {
        const cuda::Allocation there = cuda::allocation_at(granted.end());
        const bool is_host = there.allocator == cuda::Allocator::none ||
                             there.allocator == cuda::Allocator::pinned_host;
        if (token.newest == 0 ? !is_host : is_host || there.id > token.newest) {
            throw Error(Status::freed, "the key's owner has freed the memory");
        }
        if (is_host) {
            return token.span;
        }
        granted.start = std::min(granted.start, there.span.start);
        granted.length = there.span.end() - granted.start;
    } while (granted.end() < span.end());
    return granted;
}

} // namespace ipcx
