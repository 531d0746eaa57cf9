#include "copy/scheduler.h"

#include "cuda/trace.h"

namespace ipcx::copy {

Scheduler::Scheduler(Contexts& contexts, OpList& list, std::optional<Engine> forced,
                     ProxyFor proxy_for)
    : list_(list), forced_(forced), issuer_(list), running_(contexts, list, issuer_, forced),
      proxied_(list, std::move(proxy_for))
{
}

// The constructor does not allocate, since most workers move no GPU memory.
void Scheduler::make_room()
{
    hazards_.reserve(max_batch_ops);
    issuer_.make_room();
}

WorkerContext& Scheduler::add_context(const cuda::Context& context)
{
    make_room();
    return running_.add_context(context);
}

void Scheduler::submit(Time now) noexcept
{
    while (list_.waiting() != 0 && !is_held_up_) {
        Batch batch = gather(list_.ops, list_.submitted(), hazards_);
        // `poll` does not see the end of the program's cuMemHostUnregister, so this is tried anew.
        if (batch.route.link == host_link && !issuer_.hold_host_memory(batch)) {
            break;
        }
        if (!submit_batch(batch, now)) {
            is_held_up_ = has_batches();
            break;
        }
    }
    proxied_.advance(now);
    release_host_memory();
}

void Scheduler::poll(Time now) noexcept
{
    const uint64_t before = unfinished();
    if (running_.poll(now)) {
        is_held_up_ = false;
    }
    proxied_.poll(now);
    if (unfinished() != before) {
        retire();
    }
    release_host_memory();
}

bool Scheduler::may_submit(uint64_t index) const
{
    return index >= list_.submitted() || list_.ops[index].route.path == Path::proxy ||
           running_.any_batch([&](const Batch& batch) {
               return running_.may_be_withdrawn(batch) && batch.first <= index && index < batch.end;
           });
}

// Returns false if the batch has to wait for others.
bool Scheduler::submit_batch(Batch& batch, Time now)
{
    try {
        if (proxied_.holds_up(batch, hazards_)) {
            return false;
        }
        if (batch.route.path == Path::proxy) {
            return submit_to_proxy(batch);
        }
        const cuda::ContextScope scope(batch.context->context());
        const cuda::TraceRange range("ipcx batch");
        batch.engine = choose_engine(batch, now);
        BusyStream* busy = choose_stream(batch);
        if (busy != nullptr && batch.engine == Engine::kernel && !issuer_.launch(batch, *busy)) {
            batch.engine = Engine::driver;
            busy = choose_stream(batch);
            if (batch.engine == Engine::kernel) {
                return false; // Until the kernels that it has to follow have ended.
            }
        }
        if (busy == nullptr) {
            return false;
        }
        if (batch.engine != Engine::kernel) {
            issuer_.copy(batch, *busy);
        }
        list_.note_submitted(batch);
        last_batch_ops_ = batch.end - batch.first;
        running_.add(batch, *busy, now);
        if (std::exchange(last_engine_, batch.engine) != batch.engine) {
            IPCX_LOG(debug, "GPU %d copies by the %s engine, from a batch of %" PRIu64 " bytes on",
                     batch.context->context().device, name_of(batch.engine), batch.size.bytes);
        }
    } catch (...) {
        // It fails only once those before it have ended, so that none passes a fence in it.
        if (has_batches()) {
            return false;
        }
        list_.lose(batch.first, batch.end, current_error());
        list_.note_submitted(batch);
        list_.finish(batch);
        retire();
    }
    return true;
}

// Returns false if the batch has to wait for batches on streams.
bool Scheduler::submit_to_proxy(const Batch& batch)
{
    if (running_.any_batch([&](const Batch& earlier) {
            return must_follow(batch, hazards_, earlier, list_.ops);
        })) {
        return false;
    }
    proxied_.add(batch);
    list_.note_submitted(batch);
    last_batch_ops_ = batch.end - batch.first;
    return true;
}

bool Scheduler::allows_kernel(Route route) const
{
    return route.path != Path::driver && forced_ != Engine::bounce;
}

Engine Scheduler::choose_engine(const Batch& batch, Time now)
{
    if (!uses_selector(batch.route, forced_)) {
        return allows_kernel(batch.route) ? Engine::kernel : copy_engine_for(batch.route);
    }
    // The batch call leaves every SM to the program, and is nearly as fast as the kernel.
    if (BatchIssuer::can_use_batch_call(batch) &&
        batch.size.bytes >= batch.size.copies * BatchCall::least_efficient_copy) {
        return Engine::driver;
    }
    WorkerContext& context = *batch.context;
    EngineSelector& selector = context.selector(batch.route);
    const double blocked_for = context.blocked_for(now);
    BatchSize size = batch.size;
    if (batch.route.is_within_gpu()) {
        selector.note_peers(batch.endpoints, now);
    }
    // One wait for the GPU serves all batches, while the copy engines take them in turn.
    if (batch.route.path == Path::bulk && blocked_for == 0) {
        for (const BusyStream* const busy : context.streams()) {
            size += busy->outstanding();
        }
    }
    return selector.prefers_kernel(size, blocked_for, now) ? Engine::kernel
                                                           : copy_engine_for(batch.route);
}

// Gives null if the batch has to wait. May change its engine.
BusyStream* Scheduler::choose_stream(Batch& batch)
{
    WorkerContext& context = *batch.context;
    BusyStream* own = context.stream_for(batch.engine, batch.route);
    if (batch.engine == Engine::kernel &&
        (own == nullptr || (own->is_blocked() && !own->can_take(batch.engine, batch)))) {
        batch.engine = own == nullptr ? Engine::driver : copy_engine_for(batch.route);
        own = context.stream_for(batch.engine, batch.route);
    }
    if (own == nullptr) {
        throw std::bad_alloc();
    }

    BusyStream* followed = nullptr;
    bool follows_several = false;
    if (own->batches.size() != unfinished()) {
        running_.for_each_busy_stream([&](BusyStream& busy) {
            for (uint64_t at = busy.batches.tail(); at != busy.batches.head(); --at) {
                if (must_follow(batch, hazards_, busy.batches[at - 1], list_.ops)) {
                    follows_several = std::exchange(followed, &busy) != nullptr;
                    return;
                }
            }
        });
    }
    if (followed == nullptr) {
        followed = own;
    } else if (follows_several || followed->front().context != &context) {
        return nullptr;
    }
    if (followed->carries_kernels() && allows_kernel(batch.route)) {
        batch.engine = Engine::kernel;
    }
    // A stream that holds only withdrawn kernels gives `poll` no news to end a wait with.
    const bool can_wait = !followed->batches.empty();
    return followed->can_take(batch.engine, batch) || !can_wait ? followed : nullptr;
}

void Scheduler::retire() noexcept
{
    list_.retire_until(running_.oldest_op(proxied_.oldest_op(list_.submitted())));
    is_held_up_ = false;
}

void Scheduler::release_host_memory() noexcept
{
    if (issuer_.holds_host_memory() &&
        !running_.any_batch([](const Batch& batch) { return batch.route.link == host_link; })) {
        issuer_.release_host_memory();
    }
}

} // namespace ipcx::copy
