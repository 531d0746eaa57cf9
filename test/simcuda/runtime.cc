// libcudart: the calls that UCX's modules and tools bind. Like the real runtime it enters the
// driver by the exported symbols, where UCX's hooks see it. The runtime's error numbers are the
// driver's.
#include <cuda.h>

#include <array>
#include <mutex>
#include <utility>

namespace {

constexpr int max_ordinals = 64;

thread_local CUresult last_error = CUDA_SUCCESS;

CUresult remember(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        last_error = result;
    }
    return result;
}

// The runtime holds one reference to each primary context that it has used.
struct Primaries {
    std::mutex mutex;
    std::array<bool, max_ordinals> retained{};
} primaries;

CUresult select_device(int ordinal)
{
    CUcontext context = nullptr;
    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS) {
        result = cuDevicePrimaryCtxRetain(&context, ordinal);
    }
    if (result != CUDA_SUCCESS) {
        return result;
    }
    const std::lock_guard lock(primaries.mutex);
    if (std::exchange(primaries.retained.at(ordinal), true)) {
        cuDevicePrimaryCtxRelease(ordinal);
    }
    return cuCtxSetCurrent(context);
}

thread_local int selected_ordinal = 0;

template <typename Call>
CUresult in_context(Call call)
{
    CUdevice ordinal = 0;
    const CUresult ready =
        cuCtxGetDevice(&ordinal) == CUDA_SUCCESS ? CUDA_SUCCESS : select_device(selected_ordinal);
    return remember(ready == CUDA_SUCCESS ? call() : ready);
}

CUdeviceptr address(const void* pointer)
{
    return reinterpret_cast<CUdeviceptr>(pointer);
}

CUdeviceptr* place_for_address(void** pointer)
{
    return reinterpret_cast<CUdeviceptr*>(pointer);
}

} // namespace

extern "C" {

CUresult cudaGetLastError()
{
    return std::exchange(last_error, CUDA_SUCCESS);
}

const char* cudaGetErrorString(CUresult result)
{
    const char* text = nullptr;
    return cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unrecognized error code";
}

CUresult cudaGetDeviceCount(int* count)
{
    const CUresult result = cuInit(0);
    return remember(result == CUDA_SUCCESS ? cuDeviceGetCount(count) : result);
}

CUresult cudaSetDevice(int ordinal)
{
    const CUresult result = select_device(ordinal);
    if (result == CUDA_SUCCESS) {
        selected_ordinal = ordinal;
    }
    return remember(result);
}

CUresult cudaGetDevice(int* ordinal)
{
    return in_context([&] { return cuCtxGetDevice(ordinal); });
}

CUresult cudaDeviceSynchronize()
{
    return in_context(cuCtxSynchronize);
}

CUresult cudaMalloc(void** pointer, size_t size)
{
    *pointer = nullptr;
    return in_context(
        [&] { return size == 0 ? CUDA_SUCCESS : cuMemAlloc(place_for_address(pointer), size); });
}

CUresult cudaMallocManaged(void** pointer, size_t size, unsigned flags)
{
    return in_context([&] { return cuMemAllocManaged(place_for_address(pointer), size, flags); });
}

CUresult cudaFree(void* pointer)
{
    return in_context([&] { return cuMemFree(address(pointer)); });
}

CUresult cudaHostAlloc(void** pointer, size_t size, unsigned flags)
{
    return in_context([&] { return cuMemHostAlloc(pointer, size, flags); });
}

CUresult cudaHostGetDevicePointer(void** pointer, void* host, unsigned flags)
{
    return in_context(
        [&] { return cuMemHostGetDevicePointer(place_for_address(pointer), host, flags); });
}

CUresult cudaFreeHost(void* pointer)
{
    return in_context([&] { return cuMemFreeHost(pointer); });
}

CUresult cudaMemcpy(void* to, const void* from, size_t size, int /*direction*/)
{
    return in_context([&] { return cuMemcpy(address(to), address(from), size); });
}

CUresult cudaMemset(void* to, int value, size_t size)
{
    return in_context(
        [&] { return cuMemsetD8(address(to), static_cast<unsigned char>(value), size); });
}

// Code from nvcc registers its kernels when it is loaded. That is accepted and nothing is kept, so
// its symbols and launches are not supported.

void** __cudaRegisterFatBinary(void* /*image*/)
{
    static void* handle = nullptr;
    return &handle;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}

#define NOT_SIMULATED(name)                                                                        \
    CUresult name()                                                                                \
    {                                                                                              \
        return remember(CUDA_ERROR_NOT_SUPPORTED);                                                 \
    }

NOT_SIMULATED(cudaGetSymbolSize)
NOT_SIMULATED(__cudaGetKernel)
NOT_SIMULATED(__cudaLaunchKernel)
NOT_SIMULATED(__cudaPushCallConfiguration)
NOT_SIMULATED(__cudaPopCallConfiguration)
}
