#include "proxy/host_copier.h"

#include "cuda/allocation.h"
#include "proxy/dependencies.h"
#include "proxy/mailbox.h"
#include "util/counters.h"

#include <cstring>

namespace ipcx::proxy {
namespace {

static_assert(host_piece_size <= copy::BounceEngine::buffer_size);

// Gives no context for host memory.
copy::LocalRange locate(Span own, copy::Contexts& contexts)
{
    const cuda::Allocation allocation = cuda::allocation_at(own.start);
    if (allocation.allocator == cuda::Allocator::none ||
        allocation.allocator == cuda::Allocator::pinned_host) {
        return {.span = allocation.span, .context = {}};
    }
    const SomeContext context(contexts);
    return copy::inspect_local(own);
}

void copy_host_memory(const copy::CopyDesc& copy)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::memcpy(reinterpret_cast<void*>(copy.to), reinterpret_cast<void*>(copy.from), copy.length);
}

} // namespace

void HostCopier::copy(Way way, std::span<const Staged> parts, std::span<std::byte> staging)
{
    gathered_.clear();
    gathered_bytes_ = 0;
    copy::LocalRange range;
    for (const auto& [own, offset] : parts) {
        if (own.length > host_piece_size) {
            throw Error(Status::bad_range, "a copy is too long for host staging memory");
        }
        if (!range.span.contains(own)) {
            range = locate(own, contexts_);
        }
        if (!range.context || range.context->id != context_.id ||
            gathered_bytes_ + own.length > copy::BounceEngine::buffer_size) {
            drain(way);
        }
        const auto place = reinterpret_cast<uintptr_t>(&staging[offset]);
        const auto length = static_cast<uint32_t>(own.length);
        const copy::CopyDesc copy = way == Way::into_staging
                                        ? copy::CopyDesc{place, own.start, length}
                                        : copy::CopyDesc{own.start, place, length};
        if (range.context) {
            context_ = *range.context;
            gathered_.push_back(copy);
            gathered_bytes_ += length;
        } else {
            copy_host_memory(copy);
        }
    }
    drain(way);
}

void HostCopier::drain(Way way)
{
    if (gathered_.empty()) {
        return;
    }
    const cuda::ContextScope scope(context_);
    if (!stream_ || stream_->state->context().id != context_.id) {
        using Kind = cuda::Stream::Kind;
        try {
            stream_.emplace(contexts_.state_of(context_), Kind::highest_priority);
        } catch (const Error&) {
            stream_.emplace(contexts_.state_of(context_), Kind::context_default);
        }
    }
    cuda::Stream& stream = stream_->stream->stream;
    try {
        if (copy::BounceEngine* const bounce = stream_->stream->bounce()) {
            bounce->copy_by_cpu(gathered_, way == Way::out_of_staging);
        } else {
            for (const copy::CopyDesc& copy : gathered_) {
                stream.copy(copy.to, copy.from, copy.length);
            }
            stream.wait();
        }
    } catch (...) {
        stream.wait();
        throw;
    }
    count(Counter::bounce_transfers, gathered_.size());
    count(Counter::bounce_bytes, gathered_bytes_);
    gathered_.clear();
    gathered_bytes_ = 0;
}

} // namespace ipcx::proxy
