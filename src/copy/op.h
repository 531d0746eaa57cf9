// Defines the op, which is the unit that a worker's queue stores, and the types that describe it.
//
// An op is one contiguous part of a put or a get. The program posts it, and it then waits in the
// queue until it is submitted, which means given to the GPU or to a proxy as part of a batch. When
// it has ended, it is reported, which means that its result is queued for the worker.
//
// A batch is a series of ops that are submitted together (see batch.h). A proxy has the process
// that owns the remote memory make the copies (see proxy.h).
#pragma once

#include "copy/hazards.h"
#include "copy/proxy.h"
#include "copy/route.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::copy {

class WorkerContext;

enum class Direction : uint8_t { put, get };

// A transfer of at most this many bytes is treated as a flag, which a kernel of the program may be
// waiting for. A flag lands after everything that its endpoint has posted before it.
inline constexpr uint32_t longest_flag = 64;

// The state that the queue keeps for one UCT endpoint.
struct Endpoint {
    static uint64_t next_bit()
    {
        static std::atomic<unsigned> count{0};
        return uint64_t{1} << (count++ % 64);
    }

    // Stands for the endpoint in a 64-bit set of endpoints. Two endpoints that share a bit may wait
    // for each other needlessly.
    const uint64_t bit = next_bit();
    // The number of the endpoint's ops and flushes that have not completed. Only the worker's
    // thread uses the number.
    uint64_t outstanding = 0;
    // The status of the endpoint's first op that has failed. A failure is never cleared.
    std::atomic<Status> failure{Status::ok};
};

// Describes one op from the time that it is posted until its batch has finished.
struct Op {
    uint64_t local;  // The address of the local buffer.
    uint64_t mapped; // The address of the remote buffer in this process.
    uint64_t remote; // The address of the remote buffer in the process that owns it.
    importer::UnpackedRkey* rkey;
    WorkerContext* context; // Null if a proxy makes the copy.
    Endpoint* endpoint;     // Null once the op has been reported.
    void* completion;
    uint32_t length : 31;
    // True for a put that carries a UCP message. Such a put is no flag however short it is, because
    // its receiver learns of it from UCP, after a flush.
    bool is_put_message : 1;
    Status status;
    Route route;

    struct Marks {
        bool is_put : 1;
        // True if the op may begin only after all of the worker's earlier ops have ended.
        bool follows_fence : 1;
        // True if the op has the same CopyEnds::allocations as the op before it. For a peer's
        // memory, that value stands only for the local allocation, so the remote allocations of the
        // two ops may still differ.
        bool same_allocation : 1;
        // True for a serial op, which begins after the earlier ops of its batch have ended.
        bool is_serial : 1;
        // True for a put that conflicts (see hazards.h) with no earlier op of its batch, and that
        // no fence separates from any of those ops. If such an op is serial, it may load at once,
        // and only its stores wait.
        bool may_read_early : 1;
        // True if the op holds a reference to `rkey`. Of consecutive ops with one key, the last
        // holds the reference for all.
        bool holds_rkey : 1;
        // True if the op has called Region::begin_copy, which keeps the remote memory mapped. Of a
        // batch's consecutive ops with one key, the last makes the call for all.
        bool is_counted : 1;
        bool count_phase : 1; // The result of Region::begin_copy, for Region::end_copy.
    } marks;

    [[nodiscard]] uint64_t to() const { return marks.is_put ? mapped : local; }
    [[nodiscard]] uint64_t from() const { return marks.is_put ? local : mapped; }
    // The buffer that is in host memory, for an op that copies between the host and a GPU.
    [[nodiscard]] Span host_side() const
    {
        return {rkey->is_own_host_memory() ? mapped : local, length};
    }
    [[nodiscard]] bool is_flag() const { return length <= longest_flag && !is_put_message; }

    // Whether the op reads or writes any of `own`, which is memory of this process.
    [[nodiscard]] bool uses(Span own) const
    {
        return own.overlaps({local, length}) || (rkey->is_own() && own.overlaps({remote, length}));
    }

    // The bytes that the op touches. The remote bytes are named by their owner's addresses, because
    // two keys can map one chunk of memory at two addresses in this process.
    [[nodiscard]] Access access() const
    {
        const uint64_t theirs = remote + rkey->address_space();
        return marks.is_put ? Access{theirs, local, length} : Access{local, theirs, length};
    }
};

static_assert(sizeof(Op) == 64, "one cache line");

// One copy as an engine receives it. A copy is one op, or several ops that lie end to end.
struct CopyDesc {
    uint64_t to = 0;
    uint64_t from = 0;
    uint32_t length = 0;
    bool may_read_early = false; // See Op::Marks::may_read_early.
};

} // namespace ipcx::copy
