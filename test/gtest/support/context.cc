#include "gtest/support/context.h"

#include "gtest/support/cuda_check.h"

// Destructors ignore errors here: tests reset and break contexts on purpose.

namespace ipcx::test {
namespace {

CUdevice initialised_device(int ordinal)
{
    CUdevice device = 0;
    REQUIRE_CU_OK(cuInit(0));
    REQUIRE_CU_OK(cuDeviceGet(&device, ordinal));
    return device;
}

} // namespace

PrimaryContext::PrimaryContext(int ordinal) : device_(initialised_device(ordinal))
{
    REQUIRE_CU_OK(cuDevicePrimaryCtxRetain(&context_, device_));
    REQUIRE_CU_OK(cuCtxPushCurrent(context_));
}

PrimaryContext::~PrimaryContext()
{
    CUcontext popped = nullptr;
    cuCtxPopCurrent(&popped);
    cuDevicePrimaryCtxRelease(device_);
}

OwnContext::OwnContext(int ordinal)
{
#if CUDA_VERSION >= 13000
    REQUIRE_CU_OK(cuCtxCreate(&context_, nullptr, 0, initialised_device(ordinal)));
#else
    REQUIRE_CU_OK(cuCtxCreate(&context_, 0, initialised_device(ordinal)));
#endif
}

OwnContext::~OwnContext()
{
    cuCtxDestroy(context_);
}

Stream::Stream()
{
    REQUIRE_CU_OK(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
}

Stream::~Stream()
{
    cuStreamDestroy(stream_);
}

CUcontext current_context()
{
    CUcontext context = nullptr;
    REQUIRE_CU_OK(cuCtxGetCurrent(&context));
    return context;
}

CUdevice current_device()
{
    CUdevice device = 0;
    REQUIRE_CU_OK(cuCtxGetDevice(&device));
    return device;
}

int device_attribute(CUdevice_attribute attribute, CUdevice device)
{
    int value = 0;
    REQUIRE_CU_OK(cuDeviceGetAttribute(&value, attribute, device));
    return value;
}

size_t free_device_memory()
{
    size_t free = 0;
    size_t total = 0;
    REQUIRE_CU_OK(cuMemGetInfo(&free, &total));
    return free;
}

} // namespace ipcx::test
