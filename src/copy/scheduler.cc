// How waiting ops become batches and reach an engine.
#include "copy/scheduler.h"

#include "cuda/allocation.h"
#include "cuda/trace.h"

namespace ipcx::copy {
namespace {

constexpr size_t longest_faster_by_cpu = size_t{256} << 10;
constexpr size_t longest_that_needs_a_time_slice = size_t{64} << 10;

// Lets the CPU copy the host side of a transfer through the bounce, and returns how many bytes have
// landed. It does so in three cases:
// - ipcx cannot yet see cuMemHostUnregister; see PinnedHold.
// - The copy is short and goes into pageable memory, where the driver takes half as long again.
// - The copy is short, lone and comes from host memory, where the driver waits for a time slice.
size_t copy_by_cpu(CompletionStream& stream, const CopyDesc& copy, bool is_from_host, bool is_lone)
{
    const bool is_faster =
        is_from_host ? is_lone && copy.length > 1 && copy.length <= longest_that_needs_a_time_slice
                     : copy.length <= longest_faster_by_cpu && cuda::buffer_id_at(copy.to) == 0;
    size_t done = 0;
    while (done < copy.length && (is_faster || !cuda::PinnedHold::is_effective()) &&
           stream.bounce() != nullptr) {
        const size_t length = std::min(BounceEngine::buffer_size, copy.length - done);
        const bool was_patched = cuda::PinnedHold::is_patched();
        if (is_from_host) {
            stream.stream.wait(); // Earlier copies may use the buffer, or write the source.
        }
        const CopyDesc part{copy.to + done, copy.from + done, static_cast<uint32_t>(length)};
        stream.bounce()->copy_by_cpu({&part, 1}, is_from_host);
        if (was_patched) {
            cuda::PinnedHold::note_copy_after_patch();
        }
        done += length;
    }
    return done;
}

// Between two GPUs the call is reported to take nearly as long as a call for each copy.
bool can_use_batch_call(const Batch& batch)
{
    return batch.route.path == Path::pinned && !batch.has_serial && cuda::driver_copies_batches() &&
           cuda::PinnedHold::is_effective();
}

} // namespace

Scheduler::Scheduler(Contexts& contexts, OpList& list, std::optional<Engine> forced,
                     ProxyFor proxy_for)
    : shared_(contexts), list_(list), forced_(forced), proxy_for_(std::move(proxy_for))
{
}

WorkerContext* Scheduler::find_context(const cuda::Context& context) const
{
    for (const std::unique_ptr<WorkerContext>& known : contexts_) {
        if (known->context().id == context.id) {
            return known.get();
        }
    }
    return nullptr;
}

// No sooner, since most workers move no GPU memory.
void Scheduler::make_room()
{
    if (serial_.capacity() == 0) {
        hazards_.reserve(max_batch_ops);
        parallel_.reserve(max_batch_ops);
        batch_call_.reserve(max_batch_ops);
        serial_.reserve(kernel::medium_capacity);
    }
}

WorkerContext& Scheduler::add_context(const cuda::Context& context)
{
    make_room();

    // A new context often replaces one that was destroyed.
    if (list_.ops.empty()) {
        std::erase_if(contexts_, [](const auto& known) { return !known->context().is_alive(); });
    }
    return *contexts_.emplace_back(std::make_unique<WorkerContext>(shared_.state_of(context)));
}

void Scheduler::submit(Time now) noexcept
{
    while (list_.waiting() != 0 && !is_held_up_) {
        Batch batch = gather(list_.ops, list_.submitted(), hazards_);
        // `poll` does not see the end of the program's cuMemHostUnregister, so this is tried anew.
        if (batch.route.link == host_link && !pinned_.add(list_.host_span(batch))) {
            break;
        }
        if (!submit_batch(batch, now)) {
            is_held_up_ = has_batches();
            break;
        }
    }
    advance_proxies(now);
    release_host_memory();
}

void Scheduler::release_host_memory() noexcept
{
    if (pinned_.is_held() &&
        !any_batch([](const Batch& batch) { return batch.route.link == host_link; })) {
        pinned_.release();
    }
}

bool Scheduler::may_submit(uint64_t index) const
{
    return index >= list_.submitted() || list_.ops[index].route.path == Path::proxy ||
           any_batch([&](const Batch& batch) {
               return may_be_withdrawn(batch) && batch.first <= index && index < batch.end;
           });
}

// Returns false if the batch has to wait for others.
bool Scheduler::submit_batch(Batch& batch, Time now)
{
    try {
        if (batch.route.path == Path::proxy) {
            return delegate(batch);
        }
        if (follows_a_job(batch, nullptr)) {
            return false;
        }
        const cuda::ContextScope scope(batch.context->context());
        const cuda::TraceRange range("ipcx batch");
        batch.engine = choose_engine(batch, now);
        BusyStream* busy = choose_stream(batch);
        if (busy != nullptr && batch.engine == Engine::kernel && !launch(batch, *busy)) {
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
            copy(batch, *busy);
        }
        list_.note_submitted(batch);
        last_batch_ops_ = batch.end - batch.first;
        ++unfinished_;
        place(batch, *busy, now);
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

bool Scheduler::allows_kernel(Route route) const
{
    return route.path != Path::driver && forced_ != Engine::bounce;
}

Engine Scheduler::choose_engine(const Batch& batch, Time now)
{
    if (!adapts(batch.route)) {
        return allows_kernel(batch.route) ? Engine::kernel : copy_engine_for(batch.route);
    }
    // That leaves every SM to the program, and is nearly as fast as the kernel.
    if (can_use_batch_call(batch) &&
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
    if (own->batches.size() != unfinished_) {
        for_each_busy_stream([&](BusyStream& busy) {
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

// Returns false if the driver refuses, or no longer vouches for the memory.
bool Scheduler::launch(Batch& batch, BusyStream& busy) noexcept
{
    CompletionStream& stream = *busy.stream;
    const KernelEngine* const engine = stream.kernel(*batch.context->kernels());
    if (engine == nullptr) {
        return false;
    }
    if (batch.route.path == Path::pinned) {
        for (uint64_t index = batch.first; index != batch.end; ++index) {
            if (!pinned_.kernel_can_use(batch.context->context(), list_.ops[index].host_side())) {
                return false;
            }
        }
    }
    parallel_.clear();
    serial_.clear();
    list_.count_in_flight(batch);
    list_.for_each_copy(batch, [&](const CopyDesc& copy, uint64_t first, uint64_t /*end*/) {
        const bool is_serial = list_.ops[first].marks.is_serial && !parallel_.empty();
        (is_serial ? serial_ : parallel_).push_back(copy);
    });
    try {
        batch.seq =
            parallel_.empty()
                ? stream.last_seq()
                : stream.launch({parallel_, serial_, batch.context->link_blocks_for(batch)});
    } catch (const Error& error) {
        IPCX_LOG(diag, "the driver copies a batch instead of the kernel: %s", error.what());
        return false;
    }
    batch.kernel_seq = engine->last_seq();
    return true;
}

void Scheduler::copy(Batch& batch, BusyStream& busy) noexcept
{
    CompletionStream& stream = *busy.stream;
    stream.signal(); // Or the batch before this one would be seen to end only with it.
    list_.count_in_flight(batch);
    if (batch.size.copies < 2 || !can_use_batch_call(batch) || !copy_by_batch_call(batch, stream)) {
        copy_each(batch, stream);
    }
    batch.seq = stream.commit();
    // Where several processes take turns on the GPU, storing a word takes as long as a small
    // bounce. And a small copy with host memory has often ended by now.
    const bool is_brief = batch.engine == Engine::bounce
                              ? batch.route.path == Path::small
                              : batch.route.link == host_link && batch.size.bytes < least_bulk;
    if (!is_brief || !busy.batches.empty()) {
        stream.signal();
    }
}

// Returns false if the driver refuses. No copy of the batch reads what another writes, so making
// some of them twice does no harm.
bool Scheduler::copy_by_batch_call(Batch& batch, CompletionStream& stream) noexcept
{
    batch_call_.clear();
    list_.for_each_copy(batch, [&](const CopyDesc& copy, uint64_t /*first*/, uint64_t /*end*/) {
        batch_call_.add(copy);
    });
    try {
        batch.size.copies = static_cast<uint32_t>(batch_call_.submit(stream.stream));
        return true;
    } catch (const Error& error) {
        IPCX_LOG(diag, "the driver takes a call for each copy of a batch: %s", error.what());
        return false;
    }
}

void Scheduler::copy_each(Batch& batch, CompletionStream& stream) noexcept
{
    BounceEngine* bounce = batch.engine == Engine::bounce ? stream.bounce() : nullptr;
    const bool has_host_memory = batch.route.link == host_link && pinned_.is_held();
    const bool is_lone = list_.ops.size() == 1;
    batch.size.copies = 0;
    list_.for_each_copy(batch, [&](const CopyDesc& copy, uint64_t first, uint64_t end) {
        ++batch.size.copies;
        try {
            if (bounce != nullptr) {
                bounce->copy(copy);
                return;
            }
        } catch (const Error& error) {
            IPCX_LOG(diag, "the driver copies a batch instead of the bounce: %s", error.what());
            bounce = nullptr;
        }
        try {
            const bool is_from_host = copy.from == list_.ops[first].host_side().start;
            const size_t done =
                has_host_memory ? copy_by_cpu(stream, copy, is_from_host, is_lone) : 0;
            stream.stream.copy(copy.to + done, copy.from + done, copy.length - done);
        } catch (const Error& error) {
            list_.lose(first, end, error);
        }
    });
    batch.engine = bounce != nullptr ? Engine::bounce : Engine::driver;
}

void Scheduler::place(Batch& batch, BusyStream& busy, Time now) noexcept
{
    // Setting an engine up, or feeding it much, takes long enough to pass for a busy GPU.
    const bool took_long = batch.seq <= 2 || batch.size.copies > kernel::long_capacity;
    batch.submitted = took_long ? Clock::now() : now;
    if (busy.batches.empty()) {
        busy.began = busy.seen_unfinished = batch.submitted;
        busy.next_query = {};
    }
    busy.batches.push() = batch;
}

} // namespace ipcx::copy
