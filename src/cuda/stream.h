#pragma once

#include "cuda/context.h"

#include <cstddef>
#include <functional>
#include <span>

namespace ipcx::cuda {

// Every call but the destructor needs the context to be current, and throws if the driver refuses
// it.
class Stream {
public:
    // The default stream takes no memory, but waits for the program's blocking streams.
    enum class Kind { highest_priority, high_priority, context_default };

    Stream(const Context& context, Kind kind);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    void copy(uint64_t to, uint64_t from, size_t length);
    void copy_to_host(void* to, uint64_t from, size_t length);
    void copy_to_device(uint64_t to, const void* from, size_t length);

    // Copies in no order. The three lists are equally long. It needs `driver_copies_batches`, and
    // a stream other than the default one.
    void copy_batch(std::span<CUdeviceptr> to, std::span<CUdeviceptr> from,
                    std::span<size_t> lengths);

    // Two rows of `width` bytes: adjacent at the source, `pitch` apart at the destination.
    void copy_two_rows_to_device(uint64_t to, size_t pitch, const void* from, size_t width);

    void launch(CUfunction kernel, uint32_t blocks, uint32_t threads, void* parameter);

    // Once all earlier work has ended.
    void store(uint64_t address, uint32_t value);
    void free(uint64_t address);

    // These throw if earlier work has failed.
    bool is_idle();
    void wait();

private:
    Context context_;
    CUstream handle_ = CU_STREAM_LEGACY;
};

bool driver_copies_batches();

// These two are for a stream of the program's, on the thread that has named it.
enum class StreamState : uint8_t { idle, busy, capturing };
StreamState state_of(CUstream stream);

// The function runs on a thread of the driver's, and must neither throw nor call the driver.
void launch_host_function(CUstream stream, std::function<void()> function);

} // namespace ipcx::cuda
