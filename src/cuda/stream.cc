#include "cuda/stream.h"

#include "cuda/allocation.h"
#include "cuda/release.h"

#include <memory>

namespace ipcx::cuda {
namespace {

size_t pinned_length(uint64_t address)
{
    const Allocation there = allocation_at(address);
    return there.allocator == Allocator::pinned_host ? there.span.end() - address : SIZE_MAX;
}

} // namespace

Stream::Stream(const Context& context, Kind kind) : context_(context)
{
    if (kind == Kind::context_default) {
        return;
    }
    // Lower numbers come first.
    int lowest = 0;
    int highest = 0;
    IPCX_CU(cuCtxGetStreamPriorityRange, &lowest, &highest).or_throw();
    const int number = kind == Kind::highest_priority || highest == lowest ? highest : highest + 1;
    IPCX_CU(cuStreamCreateWithPriority, &handle_, CU_STREAM_NON_BLOCKING, number).or_throw();
}

Stream::~Stream()
{
    if (handle_ != CU_STREAM_LEGACY) {
        release_in(context_, "a stream", [&] { return IPCX_CU(cuStreamDestroy, handle_); });
    }
}

void Stream::copy(uint64_t to, uint64_t from, size_t length)
{
    for (size_t done = 0, part = length; done < length;) {
        const Outcome outcome = IPCX_CU(cuMemcpyAsync, to + done, from + done, part, handle_);
        if (outcome) {
            done += part;
            part = length - done;
            continue;
        }
        // The driver refuses a copy that begins in pinned memory and runs past its end.
        const size_t pinned = std::min(pinned_length(to + done), pinned_length(from + done));
        if (pinned >= part) {
            outcome.or_throw();
        }
        part = pinned;
    }
}

void Stream::copy_batch(std::span<CUdeviceptr> to, std::span<CUdeviceptr> from,
                        std::span<size_t> lengths)
{
    cuda::copy_batch(to, from, lengths, handle_).or_throw();
}

void Stream::copy_to_host(void* to, uint64_t from, size_t length)
{
    IPCX_CU(cuMemcpyDtoHAsync, to, from, length, handle_).or_throw();
}

void Stream::copy_to_device(uint64_t to, const void* from, size_t length)
{
    IPCX_CU(cuMemcpyHtoDAsync, to, from, length, handle_).or_throw();
}

void Stream::copy_two_rows_to_device(uint64_t to, size_t pitch, const void* from, size_t width)
{
    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = CU_MEMORYTYPE_HOST;
    rows.srcHost = from;
    rows.srcPitch = width;
    rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.dstDevice = to;
    rows.dstPitch = pitch;
    rows.WidthInBytes = width;
    rows.Height = 2;
    IPCX_CU(cuMemcpy2DAsync, &rows, handle_).or_throw();
}

void Stream::launch(CUfunction kernel, uint32_t blocks, uint32_t threads, void* parameter)
{
    IPCX_CU(cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, handle_, &parameter, nullptr)
        .or_throw();
}

void Stream::store(uint64_t address, uint32_t value)
{
    IPCX_CU(cuStreamWriteValue32, handle_, address, value, CU_STREAM_WRITE_VALUE_DEFAULT)
        .or_throw();
}

void Stream::free(uint64_t address)
{
    IPCX_CU(cuMemFreeAsync, address, handle_).or_throw();
}

bool Stream::is_idle()
{
    return IPCX_CU(cuStreamQuery, handle_).is_ready();
}

void Stream::wait()
{
    IPCX_CU(cuStreamSynchronize, handle_).or_throw();
}

bool driver_copies_batches()
{
    return driver.copy_batch != nullptr;
}

StreamState state_of(CUstream stream)
{
    const CaptureGuard guard;
    CUstreamCaptureStatus capture{};
    IPCX_CU(cuStreamIsCapturing, stream, &capture).or_throw();
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return StreamState::capturing;
    }
    return IPCX_CU(cuStreamQuery, stream).is_ready() ? StreamState::idle : StreamState::busy;
}

void launch_host_function(CUstream stream, std::function<void()> function)
{
    using Owned = std::unique_ptr<std::function<void()>>;
    const CUhostFn call_once = [](void* owned) { (*Owned(static_cast<Owned::pointer>(owned)))(); };
    auto owned = std::make_unique<std::function<void()>>(std::move(function));
    IPCX_CU(cuLaunchHostFunc, stream, call_once, owned.get()).or_throw();
    static_cast<void>(owned.release());
}

} // namespace ipcx::cuda
