// How a lane's queued transfers become batches and reach an engine.
#include "copy/lane.h"

#include "cuda/trace.h"

namespace ipcx::copy {
namespace {

// Well below the depth at which the driver makes a launch wait.
constexpr uint32_t max_unfinished_batches = 64;

} // namespace

void Lane::send() noexcept
{
    if (withdrawal_) {
        return;
    }
    try {
        if (broken_) {
            throw Error(*broken_);
        }
        const cuda::ContextScope scope(context_);
        if (!engines_) {
            engines_.emplace(context_, route_.path, timelines_);
        }
        const Time now = Clock::now();
        // A backlog, or what a fence has split, leaves in one go.
        while (send_batch(now) && queued() != 0 && (is_full() || transfers_[sent_].follows_fence)) {
        }
    } catch (...) {
        // Behind other batches, the transfers get another try once those have ended.
        const Error error = current_error();
        if (error.status() == Status::no_context) {
            break_down(error);
        } else if (batches_.empty()) {
            fail_everything(error);
        }
    }
}

bool Lane::send_batch(Time now)
{
    Batch batch = gather(transfers_, sent_, full_batch, enough_bytes);
    const std::optional<Engine> engine = choose_engine(batch, now);
    is_backed_up_ = !engine;
    if (!engine) {
        return false;
    }
    batches_.make_room(1);

    sent_ = batch.end;
    queued_bytes_ -= batch.load.bytes;
    if (frees_when_queued_ != free_count.load(std::memory_order_relaxed)) {
        recheck_local_buffers(transfers_, batch);
    }
    pin_regions(transfers_, batch);
    issue(batch, *engine, now);
    if (batches_.empty()) {
        first_began_ = seen_unfinished_ = batch.issued;
        next_check_ = {};
    }
    if (batch.follows_fence) {
        ordered_until_ = batches_.tail();
    }
    batches_.push(batch);
    return true;
}

// Gives nothing if the batch has to wait.
std::optional<Engine> Lane::choose_engine(const Batch& batch, Time now)
{
    const Track* const kernel_track = engines_->existing_track(Engine::kernel);
    Engine engine = kernels_ != nullptr ? Engine::kernel : copy_engine_;
    if (adapts_) {
        const bool blocked =
            withdrawn_until_ && !kernel_track->timeline.has_finished(*withdrawn_until_);
        if (!blocked) {
            withdrawn_until_.reset();
        }
        // One wait for the GPU serves all batches, while the copy engines take them in turn.
        Load load = batch.load;
        if (route_.path == Path::bulk && !blocked) {
            for (uint64_t index = batches_.head(); index != batches_.tail(); ++index) {
                load.moves += batches_[index].load.moves;
                load.bytes += batches_[index].load.bytes;
            }
        }
        if ((blocked && !has_room(Engine::kernel, batch)) ||
            !advisor_.prefers_kernel(load, blocked ? seconds(now - blocked_since_) : 0, now)) {
            engine = copy_engine_;
        }
    }

    // Only a stream's own order can keep a fence without waiting.
    if (adapts_ && (batch.follows_fence || batches_.head() < ordered_until_)) {
        std::optional<Engine> in_use;
        for (uint64_t index = batches_.head(); index != batches_.tail(); ++index) {
            const Batch& earlier = batches_[index];
            if (earlier.track != nullptr && in_use.value_or(earlier.engine) != earlier.engine) {
                return std::nullopt;
            }
            in_use = earlier.track != nullptr ? earlier.engine : in_use;
        }
        engine = in_use.value_or(engine);
    }
    return has_room(engine, batch) ? std::optional(engine) : std::nullopt;
}

bool Lane::has_room(Engine engine, const Batch& batch)
{
    const Track* const track = engines_->existing_track(engine);
    return track == nullptr ||
           (track->timeline.unfinished() < max_unfinished_batches &&
            (engine != Engine::kernel || engines_->kernel().can_take(batch.load.moves)));
}

void Lane::issue(Batch& batch, Engine engine, Time now) noexcept
{
    batch.engine = engine;
    batch.track = nullptr;
    Track* track = nullptr;
    try {
        if (engine == Engine::kernel) {
            engines_->kernel();
        } else if (engine == Engine::bounce) {
            engines_->bounce();
        }
        track = &engines_->track_for(engine);
        track->catch_up();
        batch.number = track->timeline.begin_batch();
        plan_moves(transfers_, batch, moves_);
        if (!moves_.empty()) {
            issue_moves(batch, *track);
            batch.track = track;
        }
    } catch (...) {
        fail_transfers(transfers_, batch.first, batch.end, current_error());
    }
    if (track != nullptr && batch.track == nullptr) {
        track->timeline.retract_batch();
    }
    // Setting an engine up takes long enough to pass for a busy GPU.
    batch.issued =
        batch.number <= 2 || batch.load.moves > kernel::long_capacity ? Clock::now() : now;
}

void Lane::issue_moves(Batch& batch, Track& track)
{
    const cuda::TraceRange range("ipcx batch");
    if (batch.engine == Engine::kernel) {
        batch.ticket = engines_->kernel().launch(*kernels_, moves_, batch.number,
                                                 route_.path == Path::other_gpu);
        return;
    }
    for (const Move& move : moves_) {
        try {
            if (batch.engine == Engine::bounce) {
                engines_->bounce().copy(move);
            } else {
                track.stream.copy(move.to, move.from, move.length);
            }
        } catch (const Error& error) {
            fail_transfers(transfers_, move.first_transfer, move.first_transfer + move.transfers,
                           error);
        }
    }
    // Where several processes take turns on the GPU, storing a word takes as long as a small
    // bounce.
    if (batch.engine == Engine::bounce && route_.path == Path::small && batches_.empty()) {
        track.timeline.set_unreported(batch.number);
    } else {
        track.signal(batch.number);
    }
}

} // namespace ipcx::copy
