#include "copy/blocking.h"

#include "copy/local_memory.h"
#include "cuda/allocation.h"
#include "util/counters.h"

namespace ipcx::copy {
namespace {

constexpr size_t shortest = 2;               // No safe way is known for a single byte.
constexpr size_t longest = size_t{64} << 10; // UCP's largest segment.

bool is_host_memory(const void* pointer)
{
    const cuda::Allocator allocator =
        cuda::allocation_at(reinterpret_cast<uintptr_t>(pointer)).allocator;
    return allocator == cuda::Allocator::none || allocator == cuda::Allocator::pinned_host;
}

} // namespace

bool land_eagerly(Contexts& contexts, uint64_t to, std::span<const std::byte> bytes) noexcept
{
    try {
        if (bytes.size() < shortest || bytes.size() > longest || !is_host_memory(bytes.data())) {
            return false;
        }
        const LocalRange range = inspect_local({to, bytes.size()});
        if (range.is_on_host || !range.kernel_can_use) {
            return false;
        }
        const cuda::ContextScope scope(*range.context);
        const BorrowedStream borrowed(contexts.state_of(*range.context),
                                      cuda::Stream::Kind::highest_priority);
        BounceEngine* const bounce = borrowed.stream->bounce();
        if (bounce == nullptr) {
            return false;
        }
        try {
            bounce->copy_from_host(to, bytes);
        } catch (...) {
            borrowed.stream->stream.wait();
            throw;
        }
        borrowed.stream->stream.wait();
        count(Counter::eager_copies);
        count(Counter::eager_bytes, bytes.size());
        return true;
    } catch (...) {
        IPCX_LOG(debug, "leaving an eager copy to UCX: %s", current_error().what());
        return false;
    }
}

void copy_and_wait(Contexts& contexts, Direction direction, Span local, uint64_t mapped)
{
    const std::optional<cuda::Context> context = inspect_local(local).context;
    if (!context) {
        throw Error(Status::bad_range, "the local buffer is not GPU memory");
    }
    const cuda::ContextScope scope(*context);
    const BorrowedStream borrowed(contexts.state_of(*context),
                                  cuda::Stream::Kind::highest_priority);
    const bool is_put = direction == Direction::put;
    borrowed.stream->stream.copy(is_put ? mapped : local.start, is_put ? local.start : mapped,
                                 local.length);
    borrowed.stream->stream.wait();
}

} // namespace ipcx::copy
