// Green contexts. Each has all of its device's SMs, and what is made under it is its primary one's.
#include "simcuda/api/entry.h"

using namespace simcuda;

#if CUDA_VERSION >= 12040
namespace {

Context& green_at(CUgreenCtx handle)
{
    Context& context = Context::at(reinterpret_cast<CUcontext>(handle));
    require(context.is_green, CUDA_ERROR_INVALID_CONTEXT);
    context.require_active();
    return context;
}

} // namespace

CUresult cuDeviceGetDevResource(CUdevice ordinal, CUdevResource* resource, CUdevResourceType type)
{
    return driver_call(__func__, [&] {
        device_of(ordinal);
        require(type == CU_DEV_RESOURCE_TYPE_SM);
        out(resource) = {};
        resource->type = type;
        resource->sm.smCount = sm_count;
    });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resources,
                                   unsigned count)
{
    return driver_call(__func__, [&] {
        require(resources != nullptr && count == 1);
        out(description) = new_handle<CUdevResourceDesc>();
    });
}

CUresult cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc description, CUdevice ordinal,
                          unsigned flags)
{
    return driver_call(__func__, [&] {
        require(handle != nullptr && description != nullptr &&
                flags == CU_GREEN_CTX_DEFAULT_STREAM);
        Context& primary = Context::primary_of(device_of(ordinal));
        if (!primary.active) {
            primary.activate();
        }
        ++primary.retains;
        Context& green = Context::create(primary.device);
        green.is_green = true;
        green.activate();
        *handle = reinterpret_cast<CUgreenCtx>(green.handle);
    });
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle)
{
    return driver_call(__func__, [&] {
        Context& green = green_at(handle);
        green.deactivate();
        if (Context& primary = Context::primary_of(green.device); --primary.retains == 0) {
            primary.deactivate();
        }
    });
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx handle)
{
    return driver_call(__func__, [&] { out(context) = green_at(handle).handle; });
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* handle)
{
    return driver_call(__func__, [&] {
        const bool is_green = Stream::at(stream)->is_default() && top_context()->is_green;
        out(handle) = is_green ? reinterpret_cast<CUgreenCtx>(top_context()->handle) : nullptr;
    });
}
#endif
