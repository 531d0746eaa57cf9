// Stream capture in its three modes. Captured work is dropped.
#include "simcuda/api/entry.h"

using namespace simcuda;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode)
{
    return driver_call(__func__, [&] {
        require(out(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
        std::swap(*mode, thread_capture_mode());
    });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    return driver_call(__func__, [&] {
        const auto stream = Stream::at(handle);
        require(!stream->is_default(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
        stream->capture = Capture{mode, std::this_thread::get_id()};
    });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status)
{
    return driver_call(__func__, [&] {
        out(status) = CU_STREAM_CAPTURE_STATUS_NONE;
        if (const auto capture = Stream::at(handle)->capture) {
            *status = capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        }
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph)
{
    return driver_call(__func__, [&] {
        out(graph) = nullptr;
        const auto capture = std::exchange(Stream::at(handle)->capture, std::nullopt);
        if (!capture) {
            throw Failure(CUDA_ERROR_ILLEGAL_STATE);
        }
        require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                    capture->thread == std::this_thread::get_id(),
                CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        require(!capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        *graph = new_handle<CUgraph>();
        driver().graphs.insert(*graph);
    });
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return driver_call(__func__, [&] { require(driver().graphs.erase(graph) != 0); });
}
