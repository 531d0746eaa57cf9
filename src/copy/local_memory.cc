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

} // namespace

LocalRange inspect_local(Span span)
{
    Allocation allocation = cuda::allocation_at(span.start);
    if (allocation.allocator == Allocator::none || span.wraps()) {
        throw Error(Status::bad_range, "the local buffer (" IPCX_SPAN_FORMAT ") is not CUDA memory",
                    IPCX_SPAN_ARGUMENTS(span));
    }
    LocalRange range{allocation.span, context_for(allocation)};
    const auto include = [&] {
        range.kernel_can_use =
            range.kernel_can_use && kernel_can_use(allocation, range.context.device);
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

const LocalRange& LocalRanges::find_other(Span span)
{
    constexpr unsigned page_bits = 21;
    Entry& entry = entries_[(span.start >> page_bits) % entries_.size()];
    if (entry.generation != generation_ || !entry.range.span.contains(span)) {
        entry = {inspect_local(span), generation_};
    }
    last_ = &entry;
    return entry.range;
}

} // namespace ipcx::copy
