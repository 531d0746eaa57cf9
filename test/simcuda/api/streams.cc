// Streams and events.
//
// An event without timing adds no work to an idle stream.
#include "simcuda/api/entry.h"

#include <algorithm>

using namespace simcuda;

namespace {

constexpr int least_priority = 0;
constexpr int greatest_priority = -5;

void create_stream(CUstream* handle, unsigned flags, int priority)
{
    Context& context = current_context();
    require(flags <= CU_STREAM_NON_BLOCKING);
    out(handle) = new_handle<CUstream>();
    driver().streams.emplace(
        *handle, std::make_shared<Stream>(context, flags,
                                          std::clamp(priority, greatest_priority, least_priority)));
}

Event& event_at(CUevent handle)
{
    return find_handle(driver().events, handle, "event");
}

CUresult query(const Context& context, const std::vector<Marker>& markers)
{
    context.require_usable();
    return all_reached(markers) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void synchronise(const Context& context, const std::vector<Marker>& markers)
{
    wait_for(markers);
    driver().pools.trim_to_thresholds();
    context.require_usable();
}

void record(CUevent handle, Stream& stream, std::vector<Marker> after)
{
    require(event_at(handle).context == &stream.context(), CUDA_ERROR_INVALID_HANDLE);
    wait_out_stalls();
    if (event_at(handle).has_timing || stream.is_default() || stream.capture || !after.empty() ||
        !stream.outstanding().empty()) {
        const Marker marker = stream.submit({Engine::signal, {}, std::move(after)});
        event_at(handle).markers = {marker};
        return;
    }
    stream.context().require_usable();
    event_at(handle).markers = driver().before_lazy_load[&stream.context()];
}

} // namespace

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest)
{
    return driver_call(__func__, [&] {
        current_context();
        if (least != nullptr) {
            *least = least_priority;
        }
        if (greatest != nullptr) {
            *greatest = greatest_priority;
        }
    });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags)
{
    return driver_call(__func__, [&] { create_stream(handle, flags, least_priority); });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority)
{
    return driver_call(__func__, [&] { create_stream(handle, flags, priority); });
}

CUresult cuStreamDestroy(CUstream handle)
{
    return driver_call(__func__, [&] {
        const auto stream = find_handle(driver().streams, handle, "stream");
        stream->context().require_usable();
        stream->close();
        driver().streams.erase(handle);
    });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority)
{
    return driver_call(__func__, [&] { out(priority) = Stream::at(handle)->priority(); });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags)
{
    return driver_call(__func__, [&] { out(flags) = Stream::at(handle)->flags(); });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context)
{
    return driver_call(__func__, [&] { out(context) = Stream::at(handle)->context().handle; });
}

CUresult cuStreamQuery(CUstream handle)
{
    return driver_call(__func__, [&] {
        const auto stream = Stream::at(handle);
        require_not_capturing(*stream);
        return query(stream->context(), stream->outstanding());
    });
}

CUresult cuStreamSynchronize(CUstream handle)
{
    return driver_call(__func__, [&] {
        const auto stream = Stream::at(handle);
        require_not_capturing(*stream);
        synchronise(stream->context(), stream->outstanding());
    });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned /*flags*/)
{
    return driver_call(__func__, [&] {
        Stream::at(handle)->submit({Engine::signal, {}, event_at(event).markers});
    });
}

// Unlike a callback, a host function is not called once the context has an error.
CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument)
{
    return driver_call(__func__, [&] {
        require(function != nullptr);
        Stream::at(handle)->submit({Engine::signal, [=](CUresult) {
                                        const InsideDriver outside(false);
                                        function(argument);
                                    }});
    });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* argument,
                             unsigned flags)
{
    return driver_call(__func__, [&] {
        require(callback != nullptr && flags == 0);
        Stream::at(handle)->submit({Engine::host, [=](CUresult sticky_error) {
                                        const InsideDriver outside(false);
                                        callback(handle, sticky_error, argument);
                                    }});
    });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags)
{
    return driver_call(__func__, [&] {
        Context& context = current_context();
        require((flags & CU_EVENT_INTERPROCESS) == 0, CUDA_ERROR_NOT_SUPPORTED);
        out(handle) = new_handle<CUevent>();
        driver().events.emplace(*handle, Event{&context, (flags & CU_EVENT_DISABLE_TIMING) == 0});
    });
}

CUresult cuEventDestroy(CUevent handle)
{
    return driver_call(__func__, [&] {
        event_at(handle).context->require_usable();
        driver().events.erase(handle);
    });
}

CUresult cuEventRecord(CUevent handle, CUstream stream)
{
    return driver_call(__func__, [&] { record(handle, *Stream::at(stream), {}); });
}

#if CUDA_VERSION >= 12050
CUresult cuCtxRecordEvent(CUcontext context_handle, CUevent handle)
{
    return driver_call(__func__, [&] {
        Context& context = Context::at(context_handle);
        require_no_capture_in(context);
        // A stream of its own, so that no later work comes to wait for the event.
        const auto stream =
            std::make_shared<Stream>(context, CU_STREAM_NON_BLOCKING, least_priority);
        stream->close();
        record(handle, *stream, outstanding_work(&context));
    });
}
#endif

CUresult cuEventQuery(CUevent handle)
{
    return driver_call(__func__, [&] {
        const Event& event = event_at(handle);
        require_no_capture_in_the_way();
        return query(*event.context, event.markers);
    });
}

CUresult cuEventSynchronize(CUevent handle)
{
    return driver_call(__func__, [&] {
        const Event& event = event_at(handle);
        require_no_capture_in_the_way();
        synchronise(*event.context, std::vector(event.markers));
    });
}
