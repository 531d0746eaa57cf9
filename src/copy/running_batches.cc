#include "copy/running_batches.h"

#include "util/counters.h"

#include <bit>

namespace ipcx::copy {
namespace {

// A stream is asked for errors only when its word is this late.
constexpr Duration query_interval = std::chrono::milliseconds(1);

// Giving up on a stream that still runs would let its buffers be reused under it. A fault is
// sticky, so a real one is there at the next query too.
constexpr unsigned queries_to_believe = 3;

} // namespace

WorkerContext* RunningBatches::find_context(const cuda::Context& context) const
{
    for (const std::unique_ptr<WorkerContext>& known : contexts_) {
        if (known->context().id == context.id) {
            return known.get();
        }
    }
    return nullptr;
}

WorkerContext& RunningBatches::add_context(const cuda::Context& context)
{
    // A new context often replaces one that was destroyed.
    if (list_.ops.empty()) {
        std::erase_if(contexts_, [](const auto& known) { return !known->context().is_alive(); });
    }
    return *contexts_.emplace_back(std::make_unique<WorkerContext>(shared_.state_of(context)));
}

uint64_t RunningBatches::oldest_op(uint64_t limit) const
{
    uint64_t oldest = limit;
    for_each_busy_stream([&](const BusyStream& busy) {
        for (uint64_t at = busy.batches.head(); at != busy.batches.tail(); ++at) {
            oldest = std::min(oldest, busy.batches[at].first);
        }
    });
    return oldest;
}

void RunningBatches::place(Batch& batch, BusyStream& busy, Time now) noexcept
{
    // Setting an engine up, or feeding it much, takes long enough to pass for a busy GPU.
    const bool took_long = batch.seq <= 2 || batch.size.copies > kernel::long_capacity;
    batch.submitted = took_long ? Clock::now() : now;
    if (busy.batches.empty()) {
        busy.began = busy.seen_unfinished = batch.submitted;
        busy.next_query = batch.submitted + query_interval;
    }
    busy.batches.push() = batch;
}

void RunningBatches::poll(BusyStream& busy, Time now) noexcept
{
    CompletionStream& stream = *busy.stream;
    stream.poll();
    const bool is_late = now >= busy.next_query;
    if ((is_late || stream.needs_queries()) && !query(busy, now)) {
        return;
    }
    try {
        if (busy.withdrawal) {
            end_withdrawal(busy, now);
        }
        // During a withdrawal, a kernel that has ended may have copied nothing.
        if (!busy.withdrawal) {
            collect(busy, now);
        }
        if (!busy.withdrawal && !busy.batches.empty() &&
            now - busy.began >= EngineSelector::least_timeout) {
            begin_withdrawal(busy, now);
        }
    } catch (...) {
        const Error error = current_error();
        IPCX_LOG(debug, "withdrawing a batch later: %s", error.what());
        busy.began = now;
        // The batches may have been cancelled, and there is no telling which.
        if (busy.withdrawal && ++busy.withdrawal->refusals == queries_to_believe) {
            busy.withdrawal.reset();
            for (uint64_t at = busy.batches.head(); at != busy.batches.tail(); ++at) {
                list_.lose(busy.batches[at].first, busy.batches[at].end, error);
            }
        }
    }
}

// Returns false if the stream has failed, and so have its batches.
bool RunningBatches::query(BusyStream& busy, Time now) noexcept
{
    busy.next_query = now + query_interval;
    try {
        const cuda::ContextScope scope(busy.state->context());
        busy.stream->query();
        busy.failed_queries = 0;
        return true;
    } catch (...) {
        const Error error = current_error();
        if (error.status() != Status::no_context && ++busy.failed_queries < queries_to_believe) {
            return true;
        }
        if (!std::exchange(busy.withdrawal, std::nullopt)) {
            collect(busy, now);
        }
        busy.stream->give_up();
        for (; !busy.batches.empty(); --size_) {
            const Batch batch = busy.batches.pop();
            list_.lose(batch.first, batch.end, error);
            list_.finish(batch);
        }
        return false;
    }
}

void RunningBatches::collect(BusyStream& busy, Time now) noexcept
{
    for (bool first = true; !busy.batches.empty(); first = false) {
        const Batch& batch = busy.front();
        if (!busy.stream->has_finished(batch.seq)) {
            busy.seen_unfinished = now;
            return;
        }
        // The time of a batch over several links says nothing of any one.
        if (first && uses_selector(batch.route, forced_) && std::has_single_bit(batch.links)) {
            EngineSelector& selector = batch.context->selector(batch.route);
            const Timing timing{seconds(busy.seen_unfinished - busy.began),
                                seconds(now - batch.submitted)};
            if (batch.engine == Engine::kernel) {
                selector.kernel_took(batch.size, timing, now);
            } else {
                selector.copy_engine_took(batch.size, timing);
            }
        }
        list_.finish(batch);
        busy.batches.pop_until(busy.batches.head() + 1);
        --size_;
        busy.began = busy.seen_unfinished = now;
        busy.next_query = now + query_interval;
    }
}

void RunningBatches::begin_withdrawal(BusyStream& busy, Time now)
{
    const Batch& first = busy.front();
    if (!may_be_withdrawn(first)) {
        return;
    }
    EngineSelector& selector = first.context->selector(first.route);
    if (now - busy.began < selector.timeout(busy.outstanding())) {
        return;
    }
    const cuda::ContextScope scope(busy.state->context());
    BusyStream* const side = first.context->side_stream();
    if (side == nullptr || (first.route.is_within_gpu() && side->stream->bounce() == nullptr)) {
        throw Error(Status::no_memory, "there is nothing else to send it by");
    }

    KernelEngine& engine = busy.stream->kernel_in_use();
    engine.cancel(side->stream->stream);
    busy.withdrawal = {side, std::nullopt};
    selector.kernel_was_withdrawn(now - busy.began, now);
    if (!busy.is_blocked()) {
        busy.blocked_since = busy.began;
    }
    end_withdrawal(busy, now);
}

void RunningBatches::end_withdrawal(BusyStream& busy, Time now)
{
    const cuda::ContextScope scope(busy.state->context());
    KernelEngine& engine = busy.stream->kernel_in_use();
    BusyStream& side = *busy.withdrawal->side;
    std::optional<uint64_t>& read = busy.withdrawal->read;
    if (!read) {
        engine.read_cancel_word(side.stream->stream);
        read = side.stream->commit();
        side.stream->signal();
    }
    side.stream->poll();
    if (side.stream->needs_queries()) {
        side.stream->query();
    }
    if (!side.stream->has_finished(*read)) {
        return;
    }

    // What has started ends first, since the rest may have to follow it.
    for (; !busy.batches.empty() && engine.has_started(busy.front().kernel_seq); --size_) {
        if (!busy.stream->has_finished(busy.front().seq)) {
            return;
        }
        list_.finish(busy.batches.pop());
    }
    side.batches.make_room(busy.batches.size());
    while (!busy.batches.empty()) {
        Batch batch = busy.batches.pop();
        busy.blocked_until = batch.seq;
        count(Counter::withdrawn_batches);
        batch.engine = copy_engine_for(batch.route);
        issuer_.copy(batch, side);
        place(batch, side, now);
    }
    busy.withdrawal.reset();
    has_completed_withdrawal_ = true;
}

} // namespace ipcx::copy
