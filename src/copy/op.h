// One put or get on its way through the queue.
#pragma once

#include "copy/hazards.h"
#include "copy/proxy.h"
#include "copy/route.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::copy {

class WorkerContext;

enum class Direction : uint8_t { put, get };

// A transfer this short may be a flag that a kernel waits for, so it lands after all that its
// endpoint has posted before it.
inline constexpr uint32_t longest_flag = 64;

// The queue's part of an endpoint.
struct Endpoint {
    static uint64_t next_bit()
    {
        static std::atomic<unsigned> count{0};
        return uint64_t{1} << (count++ % 64);
    }

    // Stands for the endpoint in a set. Two that share a bit may wait for each other needlessly.
    const uint64_t bit = next_bit();
    uint64_t outstanding = 0;                // Ops and flushes. Only the worker's thread uses it.
    std::atomic<Status> failure{Status::ok}; // Of its first op that has failed, for good.
};

struct Op {
    uint64_t local;
    uint64_t mapped; // Where the peer's bytes are in this process.
    uint64_t remote; // Where they are in the peer.
    importer::UnpackedRkey* rkey;
    WorkerContext* context; // Null on the proxy's path.
    Endpoint* endpoint;     // Null once it is reported.
    void* completion;
    uint32_t length : 31;
    bool is_put_message : 1; // Its receiver learns of it from UCP, after a flush.
    Status status;
    Route route;

    struct Marks {
        bool is_put : 1;
        bool follows_fence : 1;
        bool same_allocation : 1; // Its allocations are those of the op before it.
        bool is_serial : 1;       // It begins after the earlier ops of its batch have ended.
        bool may_read_early : 1;  // All the same, since none of them touches its bytes.
        // The last op of a run with one unpacked key holds these for all of them.
        bool holds_rkey : 1;
        bool is_counted : 1;
        bool count_phase : 1;
    } marks;

    [[nodiscard]] uint64_t to() const { return marks.is_put ? mapped : local; }
    [[nodiscard]] uint64_t from() const { return marks.is_put ? local : mapped; }
    // On the link to the host.
    [[nodiscard]] Span host_side() const
    {
        return {rkey->is_own_host_memory() ? mapped : local, length};
    }
    [[nodiscard]] bool is_flag() const { return length <= longest_flag && !is_put_message; }

    // Whether it uses some of this memory of the process's own.
    [[nodiscard]] bool uses(Span own) const
    {
        return own.overlaps({local, length}) || (rkey->is_own() && own.overlaps({remote, length}));
    }

    // By the exporter's addresses, because two keys can map one chunk at two places.
    [[nodiscard]] Access access() const
    {
        const uint64_t theirs = remote + rkey->address_space();
        return marks.is_put ? Access{theirs, local, length} : Access{local, theirs, length};
    }
};

static_assert(sizeof(Op) == 64, "one cache line");

// What an engine does in one step: an op, or several that lie end to end.
struct CopyDesc {
    uint64_t to = 0;
    uint64_t from = 0;
    uint32_t length = 0;
    bool may_read_early = false;
};

} // namespace ipcx::copy
