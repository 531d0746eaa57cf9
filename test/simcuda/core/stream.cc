#include "simcuda/core/stream.h"

#include "simcuda/core/driver.h"

#include <algorithm>
#include <csignal>
#include <pthread.h>
#include <sched.h>
#include <thread>

namespace simcuda {
namespace {

// A new thread inherits the mask, and must take none of the program's signals.
class BlockedSignals {
public:
    BlockedSignals()
    {
        sigset_t all;
        sigfillset(&all);
        sigdelset(&all, SIGSEGV);
        sigdelset(&all, SIGBUS);
        pthread_sigmask(SIG_BLOCK, &all, &previous_);
    }
    BlockedSignals(const BlockedSignals&) = delete;
    BlockedSignals& operator=(const BlockedSignals&) = delete;
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

bool needs_sm(Engine engine)
{
    return engine == Engine::sm || engine == Engine::every_sm;
}

void apply_planned_failure(Work& work)
{
    PlannedFailure& plan = driver().planned_failure;
    const bool counts = work.engine == Engine::copy || needs_sm(work.engine);
    if (counts && plan.countdown != 0 && --plan.countdown == 0) {
        work.run = [result = plan.result](CUresult) { throw Failure(result); };
    }
}

CUresult run(const Work& work, CUresult sticky_error)
{
    try {
        if (work.run && (sticky_error == CUDA_SUCCESS || work.engine == Engine::host)) {
            work.run(sticky_error);
        }
        return CUDA_SUCCESS;
    } catch (const Failure& failure) {
        return failure.result;
    }
}

} // namespace

bool Marker::reached() const
{
    return !stream || stream->completed_ >= position;
}

std::shared_ptr<Stream> Stream::at(CUstream handle)
{
    if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        return current_context().default_stream;
    }
    return find_handle(driver().streams, handle, "stream");
}

bool Stream::is_default() const
{
    return context_.default_stream.get() == this;
}

std::vector<Marker> Stream::outstanding()
{
    std::vector<Marker> markers;
    for (Stream* other : driver().busy_streams) {
        const bool ordered = &other->context_ == &context_ && is_blocking() &&
                             other->is_blocking() && (is_default() || other->is_default());
        if (other == this || ordered) {
            markers.push_back(other->end());
        }
    }
    return markers;
}

Marker Stream::submit(Work work)
{
    Driver& state = driver();
    wait_out_stalls();
    context_.require_usable();
    if (absorbed_by_capture(*this)) {
        return {};
    }
    if (!has_thread_) {
        start_thread();
    }
    apply_planned_failure(work);
    std::ranges::copy(outstanding(), std::back_inserter(work.after));
    std::ranges::copy(state.before_lazy_load[&context_], std::back_inserter(work.after));
    work.not_before = std::chrono::steady_clock::now() + state.settings.latency;
    queue_.push_back(std::move(work));
    ++submitted_;
    state.busy_streams.insert(this);
    has_news_.notify_one();
    return end();
}

void Stream::close()
{
    closed_ = true;
    has_news_.notify_one();
}

void Stream::start_thread()
{
    const BlockedSignals blocked;
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
    has_thread_ = true;
}

bool Stream::may_begin(const Work& work) const
{
    const Driver& state = driver();
    return !state.paused && all_reached(work.after) &&
           !(needs_sm(work.engine) && state.without_free_sm[context_.device]);
}

void Stream::serve()
{
    pthread_setname_np(pthread_self(), "simcuda-stream");
    // A GPU does not take the core of the thread that gives it work. Under SCHED_BATCH, a stream's
    // thread does not preempt the thread that wakes it.
    const sched_param no_priority{};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
    const InsideDriver inside;
    Driver& state = driver();
    const std::lock_guard lock(state.mutex);
    for (;;) {
        has_news_.wait(state.mutex, [this] { return closed_ || !queue_.empty(); });
        if (queue_.empty()) {
            has_thread_ = false;
            return;
        }
        Work& work = queue_.front();
        while (std::chrono::steady_clock::now() < work.not_before) {
            has_news_.wait_until(state.mutex, work.not_before);
        }
        state.changed.wait(state.mutex, [&] { return may_begin(work); });
        execute(work);
        queue_.pop_front();
        if (++completed_ == submitted_) {
            state.busy_streams.erase(this);
        }
        state.changed.notify_all();
    }
}

void Stream::execute(Work& work)
{
    Driver& state = driver();
    const bool takes_every_sm = work.engine == Engine::every_sm;
    if (takes_every_sm) {
        state.without_free_sm.set(context_.device);
    }
    unsigned& kernels = state.running_kernels.at(context_.device);
    auto& [ended, running] = state.busy.at(context_.device);
    const auto now = [] {
        return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    };
    if (needs_sm(work.engine) && kernels++ == 0) {
        running = {now(), INT64_MAX};
    }
    const CUresult earlier_error = context_.sticky_error;
    state.mutex.unlock();
    const CUresult result = run(work, earlier_error);
    state.mutex.lock();
    if (needs_sm(work.engine) && --kernels == 0) {
        constexpr int64_t long_enough_to_show = 10'000;
        running.until = now();
        if (running.until - running.since >= long_enough_to_show) {
            // Kernels that follow each other with next to no pause show as one.
            const bool follows = running.since - ended.until < long_enough_to_show;
            ended = {follows ? ended.since : running.since, running.until};
        }
        running = {};
    }
    if (context_.sticky_error == CUDA_SUCCESS) {
        context_.sticky_error = result;
    }
    if (takes_every_sm) {
        state.without_free_sm.reset(context_.device);
    }
}

std::vector<Marker> outstanding_work(const Context* context)
{
    std::vector<Marker> markers;
    for (Stream* stream : driver().busy_streams) {
        if (context == nullptr || &stream->context() == context) {
            markers.push_back(stream->end());
        }
    }
    return markers;
}

bool all_reached(const std::vector<Marker>& markers)
{
    return std::ranges::all_of(markers, &Marker::reached);
}

void wait_for(const std::vector<Marker>& markers)
{
    driver().changed.wait(driver().mutex, [&] { return all_reached(markers); });
}

void wait_out_stalls()
{
    driver().changed.wait(driver().mutex, [] { return driver().stalls == 0; });
}

void stall_until_idle(const Context* only)
{
    const std::vector<Marker> markers = outstanding_work(only);
    ++driver().stalls;
    wait_for(markers);
    --driver().stalls;
    driver().changed.notify_all();
}

} // namespace simcuda
