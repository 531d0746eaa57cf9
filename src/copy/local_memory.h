// The local side of a transfer. A fault in the kernel would kill the program's context, so nothing
// reaches it that the driver has not vouched for.
#pragma once

#include "cuda/context.h"
#include "util/span.h"

#include <array>
#include <atomic>
#include <map>

namespace ipcx::copy {

// Rises with each of the program's frees and unmaps. It stays zero while ipcx cannot see them.
inline std::atomic<uint32_t> free_count{0};

struct LocalRange {
    Span span;                            // The whole allocation, or whole chunks.
    std::optional<cuda::Context> context; // Any serves host memory.
    bool kernel_can_use = true; // Of pinned memory, the driver is asked again at the launch.
    bool is_on_host = false;
    bool is_alias = false;    // The process has some of this memory at another address too.
    bool needs_grant = false; // Another GPU's access to it does.
    uint64_t reservation = 0; // Where that of VMM chunks starts.
};

// Throws unless all of `span` is host memory, one allocation, or VMM chunks without a gap.
LocalRange inspect_local(Span span);

// Remembers what the driver has said of local buffers, so that a run of transfers asks only once.
//
// An answer about an allocation holds while a transfer keeps that buffer in use. An answer about
// VMM chunks is kept until the queue is empty, because a cache of thousands of chunks is read a
// block here and a block there. ipcx sees their unmapping. It does not see a change of their
// access, but a program that then posts a transfer has left the GPU the access that this transfer
// needs.
class LocalRanges {
public:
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

    std::map<uint64_t, LocalRange> chunks_; // By their end; like neighbours are joined.
};

} // namespace ipcx::copy
