// Asks the driver what kind of memory a local buffer is. A fault in the copy kernel would kill the
// program's context, so the kernel gets only addresses that the driver has confirmed to be usable.
#pragma once

#include "cuda/context.h"
#include "util/span.h"

#include <array>
#include <atomic>
#include <map>

namespace ipcx::copy {

// A count that rises before and after each call in which ipcx sees the program free or unmap
// memory.
inline std::atomic<uint32_t> free_count{0};

// Whether ipcx sees each of the program's calls of cuMemUnmap (see interpose/memory_hooks.h). Only
// then does LocalRanges keep its answers about VMM chunks until the queue is empty.
inline std::atomic<bool> sees_every_unmap{false};

// What the driver has said about the memory around a buffer of this process.
struct LocalRange {
    // The whole allocation, or the whole VMM chunks, in which the buffer lies. For host memory that
    // is not within one pinned allocation, the span is only the buffer.
    Span span;
    // The context that owns the range. Empty for host memory, which any context can copy.
    std::optional<cuda::Context> context;
    // True if the copy kernel may read and write the range. For pinned host memory, the driver is
    // asked again at each launch.
    bool kernel_can_use = true;
    bool is_on_host = false;
    // True if the process has some of this memory mapped at another address too.
    bool is_alias = false;
    // True for VMM and pool memory, which another GPU reaches only after cuMemSetAccess or
    // cuMemPoolSetAccess.
    bool needs_grant = false;
    // For VMM chunks, the start of their address reservation. Zero for other memory.
    uint64_t reservation = 0;
};

// Asks the driver about `span`. Throws unless all of the span is host memory, one allocation, or
// VMM chunks without a gap.
LocalRange inspect_local(Span span);

// Remembers what the driver has said about local buffers, so that a series of transfers asks only
// once.
//
// An answer about an allocation is valid while a transfer keeps that buffer in use. An answer about
// VMM chunks is kept until the queue is empty, because programs transfer scattered blocks out of
// buffers that consist of thousands of chunks. Keeping it is safe, because ipcx sees when a chunk
// is unmapped. ipcx does not see when the program changes a chunk's access rights. It relies on the
// program to keep the rights that the GPU needs for each transfer that the program posts
// afterwards.
class LocalRanges {
public:
    // Gives the remembered answer for `span`, or else calls inspect_local, which may throw.
    const LocalRange& find(Span span)
    {
        if (const uint32_t frees = free_count.load(std::memory_order_relaxed); frees != frees_) {
            frees_ = frees;
            forget_allocations();
            forget_chunks();
        }
        return last_->generation == generation_ && last_->range.span.contains(span)
                   ? last_->range
                   : find_other(span);
    }

    void forget_allocations() { ++generation_; }
    void forget_chunks() { chunks_.clear(); }

private:
    struct Entry {
        LocalRange range;
        uint64_t generation = 0;
    };

    const LocalRange& find_other(Span span);
    LocalRange inspect_once(Span span);

    std::array<Entry, 128> entries_;
    Entry* last_ = entries_.data();
    uint64_t generation_ = 1;
    uint32_t frees_ = 0;

    // The known ranges of VMM chunks, by their end address. Neighbours with the same properties are
    // joined into one range.
    std::map<uint64_t, LocalRange> chunks_;
};

} // namespace ipcx::copy
