#include "copy/local_memory.h"

#include "cuda/alias.h"
#include "cuda/device.h"
#include "util/status.h"

namespace ipcx::copy {
namespace {

using cuda::Allocation;
using cuda::Allocator;

cuda::Context context_for(const Allocation& allocation)
{
    if (allocation.context != nullptr) {
        return cuda::Context::from_handle(allocation.context);
    }
    const bool on_gpu = allocation.device >= 0 && allocation.device < std::ssize(cuda::devices());
    std::optional<cuda::Context> context =
        on_gpu ? cuda::Context::on_device(allocation.device) : std::nullopt;
    context = context ? context : cuda::Context::current();
    if (!context) {
        throw Error(Status::no_context, "the local buffer's GPU has no CUDA context");
    }
    return *context;
}

bool kernel_can_use(const Allocation& allocation, int device)
{
    if (allocation.allocator == Allocator::vmm || allocation.allocator == Allocator::pool) {
        const cuda::CaptureGuard capture;
        return cuda::device_can_write(allocation, device);
    }
    return allocation.allocator == Allocator::legacy;
}

bool are_alike(const LocalRange& one, const LocalRange& other)
{
    return one.reservation == other.reservation && one.context->id == other.context->id &&
           one.kernel_can_use == other.kernel_can_use && one.is_on_host == other.is_on_host &&
           one.is_alias == other.is_alias;
}

} // namespace

LocalRange inspect_local(Span span)
{
    Allocation allocation = cuda::allocation_at(span.start);
    if (span.wraps() ||
        (allocation.allocator == Allocator::none && !cuda::is_readable_by_cpu(span))) {
        throw Error(Status::bad_range, "the local buffer (" IPCX_SPAN_FORMAT ") is not allocated",
                    IPCX_SPAN_ARGUMENTS(span));
    }
    if (allocation.allocator == Allocator::none || allocation.allocator == Allocator::pinned_host) {
        const bool is_pinned = allocation.span.contains(span);
        return {is_pinned ? allocation.span : span, {}, is_pinned, true, false};
    }
    LocalRange range{allocation.span, context_for(allocation)};
    range.reservation = allocation.allocator == Allocator::vmm ? allocation.reservation.start : 0;
    range.needs_grant =
        allocation.allocator == Allocator::vmm || allocation.allocator == Allocator::pool;
    const auto include = [&] {
        range.kernel_can_use =
            range.kernel_can_use && kernel_can_use(allocation, range.context->device);
        range.is_on_host = range.is_on_host || allocation.is_on_host;
        range.is_alias = cuda::is_alias(allocation) || range.is_alias;
    };
    include();
    while (range.span.end() < span.end()) {
        if (allocation.allocator == Allocator::vmm) {
            allocation = cuda::allocation_at(range.span.end());
        }
        if (allocation.allocator != Allocator::vmm) {
            throw Error(Status::bad_range,
                        "the local buffer (" IPCX_SPAN_FORMAT
                        ") runs past its allocation (" IPCX_SPAN_FORMAT ")",
                        IPCX_SPAN_ARGUMENTS(span), IPCX_SPAN_ARGUMENTS(range.span));
        }
        range.span.length += allocation.span.length;
        include();
    }
    return range;
}

LocalRange LocalRanges::inspect_once(Span span)
{
    if (const auto known = chunks_.upper_bound(span.start);
        known != chunks_.end() && known->second.span.contains(span)) {
        return known->second;
    }
    LocalRange range = inspect_local(span);
    if (range.reservation == 0 || !sees_every_unmap) {
        return range;
    }
    auto other = chunks_.lower_bound(range.span.start);
    while (other != chunks_.end() && other->second.span.start <= range.span.end()) {
        const Span theirs = other->second.span;
        const bool joins = are_alike(range, other->second);
        if (joins) {
            const uint64_t start = std::min(range.span.start, theirs.start);
            range.span = {start, std::max(range.span.end(), theirs.end()) - start};
        }
        other = joins || theirs.overlaps(range.span) ? chunks_.erase(other) : std::next(other);
    }
    chunks_.emplace(range.span.end(), range);
    return range;
}

const LocalRange& LocalRanges::find_other(Span span)
{
    constexpr unsigned page_bits = 21;
    Entry& entry = entries_[(span.start >> page_bits) % entries_.size()];
    if (entry.generation != generation_ || !entry.range.span.contains(span)) {
        entry = {inspect_once(span), generation_};
    }
    last_ = &entry;
    return entry.range;
}

} // namespace ipcx::copy
