#include "copy/lane.h"

#include "cuda/device.h"

#include <algorithm>

namespace ipcx::copy {
namespace {

constexpr unsigned checks_to_believe = 3;

// A stream that fails calls nothing, so a sleeper has to come and look.
constexpr Duration longest_sleep = std::chrono::milliseconds(100);
constexpr Duration sleep_without_signal = std::chrono::microseconds(200);

Advisor advisor_for(Path path, int device)
{
    return path == Path::other_gpu ? Advisor::between_gpus()
                                   : Advisor::within_gpu(cuda::devices()[device].copy_rate());
}

} // namespace

Lane::Lane(const cuda::Context& context, Route route, const Kernels* kernels,
           std::optional<Engine> forced, memory::Timelines& timelines)
    : context_(context), route_(route),
      kernels_(route.path == Path::driver || forced == Engine::bounce ? nullptr : kernels),
      copy_engine_(route.path == Path::small || route.path == Path::bulk ? Engine::bounce
                                                                         : Engine::driver),
      adapts_(kernels_ != nullptr && !forced), timelines_(timelines),
      advisor_(advisor_for(route.path, context.device))
{
    moves_.reserve(full_batch);
    transfers_.make_room(route.path == Path::bulk ? 1 : full_batch);
    batches_.make_room(1);
}

Lane::~Lane()
{
    engines_.reset(); // Waits for what is still running.
    finished_ = transfers_.tail();
    while (retire() != nullptr) {
    }
}

void Lane::advance() noexcept
{
    try {
        if (!batches_.empty()) {
            const Time now = Clock::now();
            collect(now);
            if (!batches_.empty()) {
                watch(now);
            }
        }
    } catch (...) {
        // Giving up on a stream that still runs would let its buffers be reused under it. A fault
        // is sticky, so a real one is there at the next check too.
        const Error error = current_error();
        if (error.status() == Status::no_context || ++failed_checks_ == checks_to_believe) {
            break_down(error);
        }
    }
    if (queued() != 0 && is_worth_sending()) {
        send();
    }
}

Time Lane::prepare_sleep(void (*wake)(void*), void* argument) noexcept
{
    advance();
    const uint64_t batches = batches_.tail();
    const bool withdrawing = withdrawal_.has_value();
    const Time now = Clock::now();
    Time until = std::min(now + (failed_checks_ == 0 ? longest_sleep : sleep_without_signal),
                          withdrawal_time().value_or(Time::max()));
    try {
        if (engines_) {
            const cuda::ContextScope scope(context_);
            engines_->for_each_track([&](Track& track) {
                track.call_when_idle(wake, argument);
                if (track.needs_checks()) {
                    until = now + sleep_without_signal;
                }
            });
        }
    } catch (const Error&) {
        until = now + sleep_without_signal; // The next check finds out what is wrong.
    }
    // What ended before the call was arranged will call nothing.
    advance();
    const bool changed = batches_.tail() != batches || withdrawal_.has_value() != withdrawing;
    return batches_.empty() || can_retire() || changed ? Time::min() : until;
}

bool Lane::cancel(const Flow& flow)
{
    bool running = false;
    for (uint64_t index = finished_; index != transfers_.tail(); ++index) {
        if (Transfer& transfer = transfers_[index]; transfer.flow == &flow) {
            transfer.status = transfer.status == Status::ok ? Status::canceled : transfer.status;
            running = running || index < sent_;
        }
    }
    return running;
}

bool Lane::is_idle() const
{
    if (batches_.empty()) {
        return true;
    }
    const Batch& last = batches_[batches_.tail() - 1];
    return last.track == nullptr || last.track->timeline.has_finished(last.number);
}

bool Lane::is_worth_sending() const
{
    if (batches_.empty() || is_full()) {
        return true;
    }
    // A launch costs as much as posting dozens of transfers, so a second batch waits until it is
    // the equal of the first.
    const Batch& first = batches_[batches_.head()];
    return batches_.size() == 1 &&
           (queued() >= first.end - first.first || queued_bytes_ >= enough_bytes_when_idle);
}

} // namespace ipcx::copy
