#include "copy/op_list.h"

#include "util/counters.h"
#include "util/log.h"

namespace ipcx::copy {
namespace {

// What a batch has moved, by the kind of the peer's memory.
struct Tally {
    std::array<uint64_t, 5> transfers{};
    std::array<uint64_t, 5> bytes{};
};

// Enumerators of Engine and HandleType select among pairs of counters: transfers, then bytes.
void count_pair(Counter first_pair, size_t pair, uint64_t transfers, uint64_t bytes)
{
    if (transfers != 0) {
        const size_t index = static_cast<size_t>(first_pair) + 2 * pair;
        count(static_cast<Counter>(index), transfers);
        count(static_cast<Counter>(index + 1), bytes);
    }
}

Counter size_class(uint64_t transfers)
{
    if (transfers < 16) {
        return transfers == 1 ? Counter::batches_of_1 : Counter::batches_of_2_to_15;
    }
    return transfers < 128 ? Counter::batches_of_16_to_127 : Counter::batches_of_128_or_more;
}

void count_batch(Engine engine, const Tally& tally)
{
    uint64_t transfers = 0;
    uint64_t bytes = 0;
    for (size_t kind = 0; kind < tally.transfers.size(); ++kind) {
        if (kind != static_cast<size_t>(HandleType::unshareable)) {
            count_pair(Counter::legacy_transfers, kind, tally.transfers[kind], tally.bytes[kind]);
        }
        transfers += tally.transfers[kind];
        bytes += tally.bytes[kind];
    }
    count_pair(Counter::kernel_transfers, static_cast<size_t>(engine), transfers, bytes);
    if (transfers != 0) {
        count(Counter::batches);
        count(size_class(transfers));
    }
}

} // namespace

void LostOps::add(const Op& op) noexcept
{
    try {
        accesses_.add(op.access());
        if (op.status != Status::canceled) {
            failed_peers_.insert(op.rkey->address_space());
        }
    } catch (...) {
        is_complete_ = false;
    }
}

bool LostOps::holds_back(const Op& later) noexcept
{
    try {
        return !is_complete_ ||
               ((later.is_flag() || later.marks.follows_fence) &&
                failed_peers_.contains(later.rkey->address_space())) ||
               accesses_.conflicts(later.access());
    } catch (...) {
        return true;
    }
}

void LostOps::clear() noexcept
{
    accesses_.clear();
    failed_peers_.clear();
    is_complete_ = true;
}

// Copies that have not ended stay in flight, so that nothing is unmapped under them.
OpList::~OpList()
{
    while (!ops.empty()) {
        if (const Op op = ops.pop(); op.marks.holds_rkey) {
            op.rkey->release();
        }
    }
}

void OpList::add_flush(Endpoint& endpoint, void* completion, bool reports_failure)
{
    // An earlier flush of the endpoint looks after the ops before its end.
    const auto earlier = std::find_if(flushes_.rbegin(), flushes_.rend(), [&](const Flush& flush) {
        return flush.report.endpoint == &endpoint;
    });
    const bool is_first = earlier == flushes_.rend();
    if (spare_flushes_.empty()) {
        spare_flushes_.emplace_back();
    }
    spare_flushes_.front() = {{completion, &endpoint, Status::ok},
                              is_first ? ops.head() : earlier->end,
                              ops.tail(),
                              reports_failure};
    flushes_.splice(flushes_.end(), spare_flushes_, spare_flushes_.begin());
    if (is_first) {
        report_flushes();
    }
}

void OpList::count_in_flight(const Batch& batch) noexcept
{
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        Op& op = ops[index];
        if ((index + 1 == batch.end || ops[index + 1].rkey != op.rkey) && !op.marks.is_counted) {
            if (!op.marks.holds_rkey) {
                op.rkey->retain();
            }
            op.marks.holds_rkey = op.marks.is_counted = true;
            op.marks.count_phase = op.rkey->region().begin_copy();
        }
    }
}

Span OpList::host_span(const Batch& batch) const noexcept
{
    Span span;
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        if (const Op& op = ops[index]; op.endpoint != nullptr) {
            span = span.length == 0 ? op.host_side() : span.joined(op.host_side());
        }
    }
    return span;
}

void OpList::fail(Op& op, const Error& error) noexcept
{
    if (op.endpoint == nullptr || op.status != Status::ok) {
        return;
    }
    op.status = error.status();
    if (Status none = Status::ok; op.endpoint->failure.compare_exchange_strong(none, op.status)) {
        log_failure(error);
    }
}

void OpList::lose(uint64_t first, uint64_t end, const Error& error) noexcept
{
    for (uint64_t index = first; index != end; ++index) {
        if (Op& op = ops[index]; op.endpoint != nullptr) {
            fail(op, error);
            lose(op);
        }
    }
}

void OpList::finish(const Batch& batch) noexcept
{
    Tally tally;
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        Op& op = ops[index];
        if (op.status == Status::ok) {
            const auto kind = static_cast<size_t>(op.rkey->handle_type());
            ++tally.transfers[kind];
            tally.bytes[kind] += op.length;
        }
        if (op.endpoint != nullptr) {
            report(op);
        }
        if (op.marks.is_counted) {
            op.rkey->region().end_copy(op.marks.count_phase);
        }
        if (op.marks.holds_rkey) {
            op.marks.holds_rkey = false;
            op.rkey->release();
        }
    }
    count_batch(batch.engine, tally);
}

void OpList::retire_until(uint64_t index) noexcept
{
    ops.pop_until(index);
    report_flushes();
}

void OpList::cancel(const Endpoint& endpoint) noexcept
{
    for (uint64_t index = ops.head(); index != ops.tail(); ++index) {
        if (Op& op = ops[index]; op.endpoint == &endpoint && op.status == Status::ok) {
            op.status = Status::canceled;
        }
        if (index >= submitted_) {
            may_run(index);
        }
    }
    checked_until_ = ops.tail();
    lost_since_check_.clear();
    for (Flush& flush : flushes_) {
        if (flush.report.endpoint == &endpoint && flush.reports_failure) {
            flush.report.status = Status::canceled;
        }
    }
    report_flushes();
}

bool OpList::has_unreported(const Endpoint& endpoint) const
{
    for (uint64_t index = ops.head(); index != ops.tail(); ++index) {
        if (ops[index].endpoint == &endpoint) {
            return true;
        }
    }
    return std::ranges::any_of(
        flushes_, [&](const Flush& flush) { return flush.report.endpoint == &endpoint; });
}

void OpList::reassign(const Endpoint& from, Endpoint& to) noexcept
{
    for (uint64_t index = ops.head(); index != ops.tail(); ++index) {
        if (ops[index].endpoint == &from) {
            ops[index].endpoint = &to;
        }
    }
    for (Flush& flush : flushes_) {
        if (flush.report.endpoint == &from) {
            flush.report.endpoint = &to;
        }
    }
}

void OpList::settle_failures() noexcept
{
    if (!has_lost_) {
        return;
    }
    for (uint64_t index = submitted_; index != ops.tail(); ++index) {
        may_run(index);
    }
    report_flushes();
    lost_.clear();
    lost_since_check_.clear();
    has_lost_ = false;
}

bool OpList::may_run_after_all(uint64_t index) noexcept
{
    Op& op = ops[index];
    if (op.endpoint == nullptr) {
        return false;
    }
    const Span remote{op.remote, op.length};
    if (op.status == Status::ok) {
        op.status = op.endpoint->failure;
    }
    if (const Status status = op.rkey->check(remote); status != Status::ok) {
        fail(op, op.rkey->explain(status, remote));
    }
    if (op.status == Status::ok &&
        (index < checked_until_ ? lost_since_check_ : lost_).holds_back(op)) {
        fail(op, Error(Status::behind_failure,
                       "it is ordered behind an earlier one that has failed or was cancelled"));
    }
    if (op.status != Status::ok) {
        lose(op);
        report(op);
    }
    return op.status == Status::ok;
}

void OpList::lose(const Op& op) noexcept
{
    has_lost_ = true;
    lost_.add(op);
    lost_since_check_.add(op);
}

inline void OpList::report(Op& op) noexcept
{
    reports.push() = {op.completion, std::exchange(op.endpoint, nullptr), op.status};
    if (op.status != Status::ok) {
        count(Counter::failed_transfers);
    }
}

void OpList::report_flushes() noexcept
{
    uint64_t held_up = 0; // Endpoints with an earlier flush that is not due.
    for (auto flush = flushes_.begin(); flush != flushes_.end();) {
        Report& report = flush->report;
        flush->next = std::max(flush->next, std::min(ops.head(), flush->end));
        while (flush->next != flush->end && ops[flush->next].endpoint != report.endpoint) {
            ++flush->next;
        }
        if (flush->next != flush->end && flush->next >= submitted_) {
            return; // The later ones are looked at when that op has ended.
        }
        if (flush->next != flush->end || (held_up & report.endpoint->bit) != 0) {
            held_up |= report.endpoint->bit;
            ++flush;
            continue;
        }
        if (const Status failure = report.endpoint->failure;
            failure != Status::ok && flush->reports_failure) {
            report.status = failure;
        }
        reports.push() = report;
        spare_flushes_.splice(spare_flushes_.begin(), flushes_, flush++);
    }
}

void log_failure(const Error& error)
{
    const bool expected = error.status() == Status::peer_gone || error.status() == Status::canceled;
    IPCX_LOG_AT(expected ? log::Level::diag : log::Level::error, "a GPU transfer failed: %s",
                error.what());
}

} // namespace ipcx::copy
