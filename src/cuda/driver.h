// The table through which ipcx calls the CUDA driver. The entry points are resolved at run time, so
// the module is not linked to the driver. Within the module, only src/cuda and the patches in
// src/interpose include this file.
#pragma once

#include "cuda/types.h"

#include <span>

// Applies the macro X to the name of each driver function that ipcx requires.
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

// The layout of CUmemcpyAttributes, which CUDA's headers before 12.8 lack.
struct CopyAttributes {
    int source_access_order = 1; // The value 1 has the source read in stream order.
    CUmemLocation source_hint{};
    CUmemLocation target_hint{};
    unsigned flags = 0;
};

// The signature of the first version of cuMemcpyBatchAsync. Later drivers keep that version under
// the plain name.
using CopyBatch = CUresult(CUdeviceptr* to, CUdeviceptr* from, size_t* lengths, size_t count,
                           CopyAttributes* attributes, size_t* first_copies, size_t attribute_count,
                           size_t* failed_copy, CUstream stream);

// Pointers to the driver's functions. The macros of cuda.h rename most functions to their current
// version, both in these members and in the names that `load_driver` looks up.
struct Driver {
    void* library = nullptr;
    // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define IPCX_DRIVER_MEMBER(name) decltype(&::name) name = nullptr;
    IPCX_DRIVER_FUNCTIONS(IPCX_DRIVER_MEMBER)
#undef IPCX_DRIVER_MEMBER

    // cuCtxSetFlags, or null with a driver before 12.1.
    CUresult (*set_context_flags)(unsigned flags) = nullptr;

    // cuStreamGetGreenCtx, or null with a driver before 12.4.
    CUresult (*green_context_of)(CUstream, void** green) = nullptr;

    // cuMemcpyBatchAsync, or null with a driver before 12.8.
    CopyBatch* copy_batch = nullptr;
};

// The driver table that all of ipcx uses. `load_driver` fills it.
extern Driver driver;

// Opens and initialises the driver. If that fails, throws an Error that gives the reason.
void load_driver();

// The result of one driver call, with the function's name for an error message. An Outcome converts
// to true if the call has succeeded.
struct Outcome {
    CUresult result;
    const char* call;

    explicit operator bool() const { return result == CUDA_SUCCESS; }

    // Whether the call failed because the driver or the context has gone, and its resources with
    // it.
    [[nodiscard]] bool is_gone() const;

    // Throws if the call has failed: Status::no_context if `is_gone`, and Status::driver_error
    // otherwise.
    void or_throw() const
    {
        if (result != CUDA_SUCCESS) {
            fail();
        }
    }

    // Interprets the result of a query such as cuStreamQuery. Returns whether the work has ended,
    // and throws if the work has failed.
    [[nodiscard]] bool is_ready() const
    {
        if (result == CUDA_ERROR_NOT_READY) {
            return false;
        }
        or_throw();
        return true;
    }

    // Interprets the result of a call that releases a resource. Returns true if the resource is
    // released, or has gone with its context. Otherwise logs a warning that names `leaked`, and
    // returns false.
    bool or_warn(const char* leaked) const noexcept; // NOLINT(modernize-use-nodiscard)

private:
    [[noreturn]] void fail() const;
};

// Calls `Driver::copy_batch`, which must not be null. The three lists must be equally long.
Outcome copy_batch(std::span<CUdeviceptr> to, std::span<CUdeviceptr> from,
                   std::span<size_t> lengths, CUstream stream);

} // namespace ipcx::cuda

#define IPCX_QUOTE(text) #text

// Calls the driver function `name` with the other arguments, and gives its Outcome.
#define IPCX_CU(name, ...) (::ipcx::cuda::Outcome{::ipcx::cuda::driver.name(__VA_ARGS__), #name})
