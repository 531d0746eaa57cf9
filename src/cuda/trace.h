// Shows ipcx's work in NVIDIA's profilers, through NVTX.
#pragma once

namespace ipcx::cuda {

// Marks its own lifetime as a named range in a profile. Without a profiler, a TraceRange costs two
// calls that do nothing.
class TraceRange {
public:
    explicit TraceRange(const char* name) noexcept;
    ~TraceRange();
    TraceRange(const TraceRange&) = delete;
    TraceRange& operator=(const TraceRange&) = delete;
};

} // namespace ipcx::cuda
