// The CUDA streams on which ipcx submits its work, and two calls for the program's own streams.
#pragma once

#include "cuda/context.h"

#include <cstddef>
#include <functional>
#include <span>

namespace ipcx::cuda {

// Submits copies and kernels to one stream of a context. A Stream owns the CUstream, unless that is
// the context's default stream. Every member but the destructor needs the context to be current,
// and throws if the driver refuses the call.
class Stream {
public:
    // Which stream to use. `highest_priority` creates a non-blocking stream of the context's
    // highest priority, and `high_priority` creates one of the next priority, if there is one.
    // `context_default` uses the legacy default stream, which takes no memory but waits for the
    // program's blocking streams.
    enum class Kind { highest_priority, high_priority, context_default };

    Stream(const Context& context, Kind kind);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    void copy(uint64_t to, uint64_t from, size_t length);
    void copy_to_host(void* to, uint64_t from, size_t length);
    void copy_to_device(uint64_t to, const void* from, size_t length);

    // Submits many copies with one driver call. The copies run in no particular order. The three
    // lists must be equally long, `driver_copies_batches` must be true, and the stream must not be
    // the default stream.
    void copy_batch(std::span<CUdeviceptr> to, std::span<CUdeviceptr> from,
                    std::span<size_t> lengths);

    // Copies two rows of `width` bytes from the host to the GPU. The rows are adjacent at the
    // source, and start `pitch` bytes apart at the destination.
    void copy_two_rows_to_device(uint64_t to, size_t pitch, const void* from, size_t width);

    // Launches a kernel that takes one parameter. `parameter` points to that parameter's value.
    void launch(CUfunction kernel, uint32_t blocks, uint32_t threads, void* parameter);

    // Writes `value` to `address` once all earlier work on the stream has ended.
    void store(uint64_t address, uint32_t value);

    // Frees the allocation at `address` once all earlier work on the stream has ended.
    void free(uint64_t address);

    // `is_idle` returns whether all work on the stream has ended, and `wait` blocks until it has.
    // Both throw if that work has failed.
    bool is_idle();
    void wait();

private:
    Context context_;
    CUstream handle_ = CU_STREAM_LEGACY;
};

// Whether the driver has cuMemcpyBatchAsync, which Stream::copy_batch needs.
bool driver_copies_batches();

// Whether a stream has no work left, has unfinished work, or is being captured into a graph.
enum class StreamState : uint8_t { idle, busy, capturing };

// Returns the state of one of the program's streams. Call this function on the thread that made the
// driver call from which `stream` is taken, because the handle of a default stream depends on the
// thread.
StreamState state_of(CUstream stream);

// Has `function` run once the earlier work on one of the program's streams has ended. Call
// `launch_host_function` on the thread that made the driver call from which `stream` is taken.
// `function` runs on a thread of the driver's, and must neither throw nor call the driver.
void launch_host_function(CUstream stream, std::function<void()> function);

} // namespace ipcx::cuda
