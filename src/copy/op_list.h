// Stores a worker's ops and flushes from the time that they are posted until they are reported.
#pragma once

#include "copy/batch.h"

#include <list>
#include <set>

namespace ipcx::copy {

// The result of an op or a flush that has ended, which waits for the worker to call its completion.
struct Report {
    void* completion = nullptr;
    Endpoint* endpoint = nullptr;
    Status status = Status::ok;
};

// A set of ops whose bytes have not landed, which can tell whether a later op is ordered behind
// one.
class LostOps {
public:
    void add(const Op& op) noexcept;
    bool holds_back(const Op& later) noexcept;
    void clear() noexcept;

private:
    bool is_complete_ = true; // False if an op could not be recorded for lack of memory.
    Hazards accesses_;
    // The peers to which an op has failed, by UnpackedRkey::address_space. A later flag to such a
    // peer must fail too, even if it comes through another endpoint, as on another UCP lane.
    std::set<uint64_t> failed_peers_;
};

// Keeps a worker's ops and flushes in the order of posting, and makes a Report for each when it has
// ended. An op whose bytes do not land is called lost. The list also fails the later ops that are
// ordered behind a lost op. Those are the ops that conflict with it (see hazards.h) and, unless it
// was cancelled, the ops to the same peer that are flags or follow a fence.
//
// The queue's lock guards the list, but the worker pops `reports` without that lock.
class OpList {
public:
    OpList() = default;
    OpList(const OpList&) = delete;
    OpList& operator=(const OpList&) = delete;
    ~OpList();

    // The index of the first op that has not been submitted.
    [[nodiscard]] uint64_t submitted() const { return submitted_; }
    [[nodiscard]] uint64_t waiting() const { return ops.tail() - submitted_; }

    // Appends an op. The caller must have made room for the op and its report, and fills in the
    // op's addresses and other fields. The op is filled in place, because copying what has just
    // been written stalls the processor. `allocations` is CopyEnds::allocations.
    Op& push(importer::UnpackedRkey& rkey, uint64_t allocations) noexcept;
    // Makes the next op wait for all earlier ops.
    void fence() { fenced_ = true; }
    // Adds a flush, which is reported after the endpoint's ops so far. If `reports_failure` is
    // true, the report has the endpoint's failure as its status.
    void add_flush(Endpoint& endpoint, void* completion, bool reports_failure);

    // For a batch between the host and a GPU, gives a span that covers the host buffers of all ops
    // that have not been reported.
    [[nodiscard]] Span host_span(const Batch& batch) const noexcept;

    // Keeps the batch's remote memory mapped until `finish`. This function must be called before
    // `for_each_copy`. Then a thread that invalidates a key either is noticed by `for_each_copy`,
    // or sees that the batch is in flight.
    void count_in_flight(const Batch& batch) noexcept;

    // Calls `visit(copy, first, end)` for each CopyDesc of the batch in order, with the range of
    // indexes of its ops. An op that must not run is reported instead, even if the reason is a
    // failure during an earlier call of `visit`.
    template <typename Visit>
    void for_each_copy(const Batch& batch, Visit visit);

    void note_submitted(const Batch& batch) { submitted_ = batch.end; }

    // Fails the op and its endpoint. If the op has yet to be copied, it will not be.
    void fail(Op& op, const Error& error) noexcept;
    // Fails the ops from `first` up to `end`, whose copies were not made. Later ops that touch
    // their bytes will fail too.
    void lose(uint64_t first, uint64_t end, const Error& error) noexcept;

    // Reports the batch's ops, and releases their keys and their remote memory.
    void finish(const Batch& batch) noexcept;
    // Removes the ops before `index`, which no batch may still contain, and reports the flushes
    // that are due.
    void retire_until(uint64_t index) noexcept;

    // Cancels the endpoint's ops. Its waiting ops are reported now, and its submitted ops will be
    // reported as cancelled when they have ended.
    void cancel(const Endpoint& endpoint) noexcept;
    [[nodiscard]] bool has_unreported(const Endpoint& endpoint) const;
    // Gives the ops and flushes of `from` that have not been reported to the endpoint `to`.
    void reassign(const Endpoint& from, Endpoint& to) noexcept;

    // Fails the waiting ops that are ordered behind a lost op, and then forgets the lost ops. The
    // queue calls this function before the worker takes reports, so that what the program posts
    // after hearing of a failure does not count as behind that failure.
    void settle_failures() noexcept;

    Ring<Op> ops;
    Ring<Report> reports;

private:
    struct Flush {
        Report report;
        uint64_t next = 0; // The endpoint has no unreported op before this index.
        uint64_t end = 0;  // The flush waits for the endpoint's ops before this index.
        bool reports_failure = false;
    };

    bool may_run(uint64_t index) noexcept
    {
        const Op& op = ops[index];
        const bool is_sound = op.endpoint != nullptr && op.status == Status::ok && !has_lost_ &&
                              op.endpoint->failure.load(std::memory_order_relaxed) == Status::ok &&
                              op.rkey->check({op.remote, op.length}) == Status::ok;
        return is_sound || may_run_after_all(index);
    }
    bool may_run_after_all(uint64_t index) noexcept;
    void lose(const Op& op) noexcept;
    void report(Op& op) noexcept;
    void report_flushes() noexcept;
    // Whether two ops can be made as one copy. They must share their allocations, because the
    // driver refuses a copy that spans two allocations, however close those lie.
    static bool lie_end_to_end(const Op& first, const Op& second);

    uint64_t submitted_ = 0; // The ops before this index have been submitted.
    uint64_t last_allocations_ = 0;
    bool fenced_ = false;
    std::list<Flush> flushes_;
    // List nodes for reuse. Flushes are frequent, since UCP makes one for each message that it
    // puts.
    std::list<Flush> spare_flushes_;

    // The next four members describe the ops that were lost since the last `settle_failures`.
    bool has_lost_ = false;
    LostOps lost_;
    // `cancel` has checked the ops before the index `checked_until_`, so they can be behind only
    // the ops that were lost since then. `lost_` may also hold ops that come after them.
    uint64_t checked_until_ = 0;
    LostOps lost_since_check_;
};

// Logs a failed transfer as an error. A peer's exit and a cancellation are expected, so they are
// logged only as diagnostics.
void log_failure(const Error& error);

inline Op& OpList::push(importer::UnpackedRkey& rkey, uint64_t allocations) noexcept
{
    if (waiting() != 0 && ops.back().rkey == &rkey && !ops.back().marks.is_counted) {
        ops.back().marks.holds_rkey = false;
    } else {
        rkey.retain();
    }
    Op& op = ops.push();
    op.rkey = &rkey;
    op.status = Status::ok;
    op.is_put_message = false;
    op.marks = {};
    op.marks.follows_fence = std::exchange(fenced_, false);
    op.marks.same_allocation = std::exchange(last_allocations_, allocations) == allocations;
    op.marks.holds_rkey = true;
    return op;
}

inline bool OpList::lie_end_to_end(const Op& first, const Op& second)
{
    return first.mapped + first.length == second.mapped &&
           first.local + first.length == second.local && second.marks.same_allocation &&
           first.marks.is_put == second.marks.is_put && !first.marks.is_serial &&
           !second.marks.is_serial && &first.rkey->region() == &second.rkey->region();
}

template <typename Visit>
void OpList::for_each_copy(const Batch& batch, Visit visit)
{
    for (uint64_t first = batch.first, end = 0; first != batch.end; first = end) {
        end = first + 1;
        if (Op& op = ops[first]; may_run(first)) {
            CopyDesc copy{op.to(), op.from(), op.length, op.marks.may_read_early};
            while (end != batch.end && lie_end_to_end(ops[end - 1], ops[end]) && may_run(end)) {
                copy.length += ops[end++].length;
            }
            visit(copy, first, end);
        }
    }
}

} // namespace ipcx::copy
