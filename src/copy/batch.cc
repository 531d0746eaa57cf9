#include "copy/batch.h"

#include "copy/local_memory.h"
#include "util/counters.h"
#include "util/log.h"

namespace ipcx::copy {
namespace {

// Enumerators of Engine and Kind select among pairs of counters: transfers, then bytes.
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

} // namespace

Batch gather(const Ring<Transfer>& transfers, uint64_t first, uint32_t max_count,
             uint64_t enough_bytes)
{
    Batch batch;
    batch.first = first;
    batch.end = first;
    batch.follows_fence = transfers[first].follows_fence;
    do {
        batch.load.bytes += transfers[batch.end++].length;
    } while (++batch.load.moves < max_count && batch.load.bytes < enough_bytes &&
             batch.end != transfers.tail() && !transfers[batch.end].follows_fence);
    return batch;
}

void pin_regions(Ring<Transfer>& transfers, const Batch& batch)
{
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        Transfer& transfer = transfers[index];
        if (index + 1 == batch.end || transfers[index + 1].lease != transfer.lease) {
            transfer.lease->region().pin();
            transfer.holds_pin = true;
        }
    }
}

void recheck_local_buffers(Ring<Transfer>& transfers, const Batch& batch)
{
    Span known;
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        const Span local{transfers[index].local, transfers[index].length};
        try {
            if (transfers[index].status == Status::ok && !known.contains(local)) {
                known = inspect_local(local).span;
            }
        } catch (const Error& error) {
            fail_transfers(transfers, index, index + 1, error);
        }
    }
}

void plan_moves(Ring<Transfer>& transfers, Batch& batch, std::vector<Move>& moves)
{
    moves.clear();
    batch.load = {};
    const memory::Lease* reported = nullptr;
    const Transfer* before = nullptr;
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        Transfer& transfer = transfers[index];
        const Span remote{transfer.remote, transfer.length};
        if (transfer.status == Status::ok) {
            transfer.status = transfer.lease->check(remote);
            if (transfer.status != Status::ok &&
                std::exchange(reported, transfer.lease) != transfer.lease) {
                log_failure(transfer.lease->explain(transfer.status, remote));
            }
        }
        if (transfer.status != Status::ok) {
            before = nullptr;
            continue;
        }

        // The driver refuses a copy that spans two allocations, however close they lie.
        if (before != nullptr && before->local + before->length == transfer.local &&
            before->mapped + before->length == transfer.mapped && transfer.same_allocation &&
            before->direction == transfer.direction &&
            &before->lease->region() == &transfer.lease->region()) {
            moves.back().length += transfer.length;
            ++moves.back().transfers;
        } else {
            moves.push_back({transfer.to(), transfer.from(), transfer.length, 1, index});
        }
        batch.load.bytes += transfer.length;
        before = &transfer;
    }
    batch.load.moves = static_cast<uint32_t>(moves.size());
}

void fail_transfers(Ring<Transfer>& transfers, uint64_t first, uint64_t end, const Error& error)
{
    bool any = false;
    for (uint64_t index = first; index != end; ++index) {
        if (transfers[index].status == Status::ok) {
            transfers[index].status = error.status();
            any = true;
        }
    }
    if (any) {
        log_failure(error);
    }
}

void count_finished(const Ring<Transfer>& transfers, const Batch& batch)
{
    std::array<uint64_t, 3> counts{};
    std::array<uint64_t, 3> bytes{};
    for (uint64_t index = batch.first; index != batch.end; ++index) {
        if (const Transfer& transfer = transfers[index]; transfer.status == Status::ok) {
            const auto kind = static_cast<size_t>(transfer.lease->kind());
            ++counts[kind];
            bytes[kind] += transfer.length;
        }
    }
    for (size_t kind = 0; kind < counts.size(); ++kind) {
        count_pair(Counter::legacy_transfers, kind, counts[kind], bytes[kind]);
    }
    const uint64_t done = counts[0] + counts[1] + counts[2];
    count_pair(Counter::kernel_transfers, static_cast<size_t>(batch.engine), done,
               bytes[0] + bytes[1] + bytes[2]);
    if (done != 0) {
        count(Counter::batches);
        count(size_class(done));
    }
    if (done != batch.end - batch.first) {
        count(Counter::failed_transfers, batch.end - batch.first - done);
    }
}

void log_failure(const Error& error)
{
    const bool expected = error.status() == Status::peer_gone || error.status() == Status::canceled;
    IPCX_LOG_AT(expected ? log::Level::diag : log::Level::error, "a GPU transfer failed: %s",
                error.what());
}

} // namespace ipcx::copy
