// The driver's entry points, resolved at run time. Only src/cuda and the patches in src/interpose
// include this file.
#pragma once

#include "cuda/types.h"

#include <span>

#define IPCX_DRIVER_FUNCTIONS(X)                                                                   \
    X(cuInit)                                                                                      \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemFree)                                                                                   \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemGetInfo)                                                                                \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemGetAccess)                                                                              \
    X(cuMemPoolExportToShareableHandle)                                                            \
    X(cuMemPoolImportFromShareableHandle)                                                          \
    X(cuMemPoolExportPointer)                                                                      \
    X(cuMemPoolImportPointer)                                                                      \
    X(cuMemPoolSetAccess)                                                                          \
    X(cuMemPoolGetAccess)                                                                          \
    X(cuMemPoolDestroy)                                                                            \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamIsCapturing)                                                                         \
    X(cuLaunchHostFunc)                                                                            \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamWriteValue32)                                                                        \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpy2DAsync)                                                                             \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleGetGlobal)                                                                           \
    X(cuModuleUnload)                                                                              \
    X(cuLaunchKernel)

namespace ipcx::cuda {

// CUmemcpyAttributes, which headers before 12.8 lack.
struct CopyAttributes {
    int source_access_order = 1; // In stream order.
    CUmemLocation source_hint{};
    CUmemLocation target_hint{};
    unsigned flags = 0;
};

// The first version of cuMemcpyBatchAsync, which later drivers keep under that name.
using CopyBatch = CUresult(CUdeviceptr* to, CUdeviceptr* from, size_t* lengths, size_t count,
                           CopyAttributes* attributes, size_t* first_copies, size_t attribute_count,
                           size_t* failed_copy, CUstream stream);

// cuda.h renames most of these to their current version, here and where they are looked up.
struct Driver {
    void* library = nullptr;
    // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define IPCX_DRIVER_MEMBER(name) decltype(&::name) name = nullptr;
    IPCX_DRIVER_FUNCTIONS(IPCX_DRIVER_MEMBER)
#undef IPCX_DRIVER_MEMBER
    CUresult (*set_context_flags)(unsigned flags) = nullptr;        // Null before driver 12.1.
    CUresult (*green_context_of)(CUstream, void** green) = nullptr; // Null before 12.4.
    CopyBatch* copy_batch = nullptr;                                // Null before 12.8.
};

// Filled by `load_driver`.
extern Driver driver;

// Opens and initialises the driver, or throws the reason why not.
void load_driver();

// What a call answered, and its name for a message.
struct Outcome {
    CUresult result;
    const char* call;

    explicit operator bool() const { return result == CUDA_SUCCESS; }

    // The driver or the context has gone, and has taken its resources along.
    [[nodiscard]] bool is_gone() const;

    void or_throw() const
    {
        if (result != CUDA_SUCCESS) {
            fail();
        }
    }

    // For a query, which throws if earlier work has failed.
    [[nodiscard]] bool is_ready() const
    {
        if (result == CUDA_ERROR_NOT_READY) {
            return false;
        }
        or_throw();
        return true;
    }

    // For a step of closing. Returns whether the resource is released.
    bool or_warn(const char* leaked) const noexcept; // NOLINT(modernize-use-nodiscard)

private:
    [[noreturn]] void fail() const;
};

// Calls `Driver::copy_batch`, which is not null. The three lists are equally long.
Outcome copy_batch(std::span<CUdeviceptr> to, std::span<CUdeviceptr> from,
                   std::span<size_t> lengths, CUstream stream);

} // namespace ipcx::cuda

#define IPCX_QUOTE(text) #text
#define IPCX_CU(name, ...) (::ipcx::cuda::Outcome{::ipcx::cuda::driver.name(__VA_ARGS__), #name})
