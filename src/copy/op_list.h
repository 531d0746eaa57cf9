// A worker's ops and flushes in the order of posting, until each is reported; and what a failure
// does to the ones behind it.
#pragma once

#include "copy/batch.h"

#include <list>
#include <set>

namespace ipcx::copy {

// The end of an op or a flush, on its way to the worker.
struct Report {
    void* completion = nullptr;
    Endpoint* endpoint = nullptr;
    Status status = Status::ok;
};

// The queue's lock guards it, but the worker pops reports without that.
class OpList {
public:
    OpList() = default;
    OpList(const OpList&) = delete;
    OpList& operator=(const OpList&) = delete;
    ~OpList();

    [[nodiscard]] uint64_t submitted() const { return submitted_; }
    [[nodiscard]] uint64_t waiting() const { return ops.tail() - submitted_; }

    // The caller has made room for the op and its report, and fills in the rest. The op is filled
    // where it stays, because copying what has just been written stalls the processor.
    Op& push(importer::UnpackedRkey& rkey, uint64_t allocations) noexcept;
    void fence() { fenced_ = true; }
    void add_flush(Endpoint& endpoint, void* completion, bool reports_failure);

    // Covers the program's host memory that a batch on the link to the host has yet to copy.
    [[nodiscard]] Span host_span(const Batch& batch) const noexcept;

    // Keeps the batch's memory mapped. Comes before `for_each_copy`, so that whoever invalidates a
    // key either is seen there or sees the batch in flight.
    void count_in_flight(const Batch& batch) noexcept;

    // Calls `visit` with each copy and the indexes of its ops, in order. Ops that must not run are
    // reported instead, also those that a failure during an earlier call has doomed.
    template <typename Visit>
    void for_each_copy(const Batch& batch, Visit visit);

    void note_submitted(const Batch& batch) { submitted_ = batch.end; }

    // Fails the op's endpoint too. If the op is yet to be copied, it will not be.
    void fail(Op& op, const Error& error) noexcept;
    // Fails ops that were to be copied, and the later ones that touch their bytes.
    void lose(uint64_t first, uint64_t end, const Error& error) noexcept;

    // Reports the batch's ops, and lets go of their memory.
    void finish(const Batch& batch) noexcept;
    // No batch holds an op before this one. Reports the flushes that are due.
    void retire_until(uint64_t index) noexcept;

    // The endpoint's waiting ops are reported, and its others will be, as cancelled.
    void cancel(const Endpoint& endpoint) noexcept;
    [[nodiscard]] bool has_unreported(const Endpoint& endpoint) const;
    // Gives the ops and flushes that have yet to be reported to another endpoint.
    void reassign(const Endpoint& from, Endpoint& to) noexcept;

    // Comes before the worker takes the reports. What it posts after hearing of a failure is no
    // longer behind that failure.
    void settle_failures() noexcept;

    Ring<Op> ops;
    Ring<Report> reports;

private:
    struct Flush {
        Report report;
        uint64_t next = 0; // The endpoint has nothing to report before this op.
        uint64_t end = 0;
        bool reports_failure = false;
    };

    bool may_run(Op& op) noexcept
    {
        const bool is_sound = op.endpoint != nullptr && op.status == Status::ok && !has_lost_ &&
                              op.endpoint->failure.load(std::memory_order_relaxed) == Status::ok &&
                              op.rkey->check({op.remote, op.length}) == Status::ok;
        return is_sound || may_run_after_all(op);
    }
    bool may_run_after_all(Op& op) noexcept;
    void lose(const Op& op) noexcept;
    void report(Op& op) noexcept;
    void report_flushes() noexcept;
    static bool lie_end_to_end(const Op& first, const Op& second);

    uint64_t submitted_ = 0; // The ops before this one are in batches.
    uint64_t last_allocations_ = 0;
    bool fenced_ = false;
    std::list<Flush> flushes_;
    std::list<Flush> spare_flushes_; // Each put message has a flush.

    // The ops that were lost since the worker last took reports.
    bool has_lost_ = false;
    bool knows_lost_ = true; // False if host memory ran out.
    Hazards lost_;
    std::set<uint64_t> failed_peers_; // By address space. A flag may follow on another lane.
};

// A peer's end and a cancellation are no news to the user.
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

// The driver refuses a copy that spans two allocations, however close they lie.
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
        if (Op& op = ops[first]; may_run(op)) {
            CopyDesc copy{op.to(), op.from(), op.length, op.marks.may_read_early};
            while (end != batch.end && lie_end_to_end(ops[end - 1], ops[end]) &&
                   may_run(ops[end])) {
                copy.length += ops[end++].length;
            }
            visit(copy, first, end);
        }
    }
}

} // namespace ipcx::copy
