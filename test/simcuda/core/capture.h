// Stream capture, as far as it decides whether a capture is spoiled. No graph is recorded.
#pragma once

#include <cuda.h>

#include <thread>

namespace simcuda {

struct Context;
class Stream;

struct Capture {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::thread::id thread;
    bool spoiled = false;
};

CUstreamCaptureMode& thread_capture_mode();

// Each of these fails if a capture forbids the call, and spoils that capture.

// For a call that the driver holds to be unsafe during captures, such as an allocation.
void require_no_capture_in_the_way();
// For a call that waits for the whole context, which no mode permits.
void require_no_capture_in(const Context& context);
// For a call that asks for the stream's progress.
void require_not_capturing(Stream& stream);
// For work: tells whether it goes into a graph instead of being run.
bool absorbed_by_capture(Stream& stream);

} // namespace simcuda
