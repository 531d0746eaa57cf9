// A named range in NVIDIA's profilers. Without a profiler it costs two calls that do nothing.
#pragma once

namespace ipcx::cuda {

class TraceRange {
public:
    explicit TraceRange(const char* name) noexcept;
    ~TraceRange();
    TraceRange(const TraceRange&) = delete;
    TraceRange& operator=(const TraceRange&) = delete;
};

} // namespace ipcx::cuda
