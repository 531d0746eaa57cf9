// The CUDA driver, found at run time so that the program starts on a machine without one.
#pragma once

#include <cuda.h>

namespace ipcx::tools {

// Null if the driver lacks the symbol. Throws if there is no driver.
void* find_driver_symbol(const char* name);

// Throws, naming the call and the error, unless it succeeded.
void check_driver(CUresult result, const char* call);

template <typename Signature>
class DriverCall;

template <typename... Parameters>
class DriverCall<CUresult(Parameters...)> {
public:
    explicit DriverCall(const char* name)
        : name_(name), function_(reinterpret_cast<Function*>(find_driver_symbol(name)))
    {
    }

    void operator()(Parameters... arguments) const { check_driver(attempt(arguments...), name_); }

    CUresult attempt(Parameters... arguments) const
    {
        return function_ != nullptr ? function_(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
    }

private:
    using Function = CUresult(Parameters...);

    const char* name_;
    Function* function_;
};

// cuda.h renames calls to their current version, so the name is expanded before it is quoted.
#define IPCX_QUOTE(name) #name
#define IPCX_DRIVER_CALL(name)                                                                     \
    DriverCall<decltype(::name)> name                                                              \
    {                                                                                              \
        IPCX_QUOTE(name)                                                                           \
    }

struct Driver {
    IPCX_DRIVER_CALL(cuCtxGetDevice);
    IPCX_DRIVER_CALL(cuCtxSetCurrent);
    IPCX_DRIVER_CALL(cuDeviceGet);
    IPCX_DRIVER_CALL(cuDeviceGetAttribute);
    IPCX_DRIVER_CALL(cuDeviceGetCount);
    IPCX_DRIVER_CALL(cuDeviceGetName);
    IPCX_DRIVER_CALL(cuDevicePrimaryCtxRelease);
    IPCX_DRIVER_CALL(cuDevicePrimaryCtxRetain);
    IPCX_DRIVER_CALL(cuDeviceTotalMem);
    IPCX_DRIVER_CALL(cuDriverGetVersion);
    IPCX_DRIVER_CALL(cuEventCreate);
    IPCX_DRIVER_CALL(cuEventDestroy);
    IPCX_DRIVER_CALL(cuEventRecord);
    IPCX_DRIVER_CALL(cuEventSynchronize);
    IPCX_DRIVER_CALL(cuGetErrorName);
    IPCX_DRIVER_CALL(cuInit);
    IPCX_DRIVER_CALL(cuLaunchKernel);
    IPCX_DRIVER_CALL(cuMemAddressFree);
    IPCX_DRIVER_CALL(cuMemAddressReserve);
    IPCX_DRIVER_CALL(cuMemAlloc);
    IPCX_DRIVER_CALL(cuMemAllocAsync);
    IPCX_DRIVER_CALL(cuMemAllocFromPoolAsync);
    IPCX_DRIVER_CALL(cuMemAllocManaged);
    IPCX_DRIVER_CALL(cuMemCreate);
    IPCX_DRIVER_CALL(cuMemFree);
    IPCX_DRIVER_CALL(cuMemFreeAsync);
    IPCX_DRIVER_CALL(cuMemGetAllocationGranularity);
    IPCX_DRIVER_CALL(cuMemGetInfo);
    IPCX_DRIVER_CALL(cuMemMap);
    IPCX_DRIVER_CALL(cuMemPoolCreate);
    IPCX_DRIVER_CALL(cuMemPoolDestroy);
    IPCX_DRIVER_CALL(cuMemRelease);
    IPCX_DRIVER_CALL(cuMemSetAccess);
    IPCX_DRIVER_CALL(cuMemUnmap);
    IPCX_DRIVER_CALL(cuMemcpyDtoDAsync);
    IPCX_DRIVER_CALL(cuMemcpyDtoH);
    IPCX_DRIVER_CALL(cuMemcpyHtoD);
    IPCX_DRIVER_CALL(cuMemsetD8);
    IPCX_DRIVER_CALL(cuModuleGetFunction);
    IPCX_DRIVER_CALL(cuModuleLoadData);
    IPCX_DRIVER_CALL(cuModuleUnload);
    IPCX_DRIVER_CALL(cuPointerGetAttribute);
    IPCX_DRIVER_CALL(cuStreamCreate);
    IPCX_DRIVER_CALL(cuStreamDestroy);
    IPCX_DRIVER_CALL(cuStreamSynchronize);
};

#undef IPCX_DRIVER_CALL
#undef IPCX_QUOTE

const Driver& driver();

} // namespace ipcx::tools
