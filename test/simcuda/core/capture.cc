#include "simcuda/core/capture.h"

#include "simcuda/core/driver.h"

namespace simcuda {
namespace {

template <typename Forbids>
void spoil_captures(CUresult error, Forbids forbids)
{
    bool spoiled_any = false;
    for (const auto& [handle, stream] : driver().streams) {
        if (auto& capture = stream->capture; capture && forbids(*stream, *capture)) {
            capture->spoiled = true;
            spoiled_any = true;
        }
    }
    require(!spoiled_any, error);
}

// The default stream waits for every blocking stream, which it cannot do for one that captures.
void require_no_implicit_dependency(const Stream& stream)
{
    if (stream.is_default()) {
        spoil_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                       [&](const Stream& other, const Capture&) {
                           return &other.context() == &stream.context() && other.is_blocking();
                       });
    }
}

} // namespace

CUstreamCaptureMode& thread_capture_mode()
{
    thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    return mode;
}

void require_no_capture_in_the_way()
{
    const CUstreamCaptureMode mode = thread_capture_mode();
    if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) {
        return;
    }
    spoil_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   [&](const Stream&, const Capture& capture) {
                       if (capture.thread == std::this_thread::get_id()) {
                           return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
                       }
                       return mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                              capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
                   });
}

void require_no_capture_in(const Context& context)
{
    spoil_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Stream& other, const Capture&) {
        return &other.context() == &context;
    });
}

void require_not_capturing(Stream& stream)
{
    require_no_implicit_dependency(stream);
    spoil_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   [&](const Stream& other, const Capture&) { return &other == &stream; });
    require_no_capture_in_the_way();
}

bool absorbed_by_capture(Stream& stream)
{
    require_no_implicit_dependency(stream);
    require(!stream.capture || !stream.capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return stream.capture.has_value();
}

} // namespace simcuda
