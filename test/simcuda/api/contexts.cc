// Contexts. Memory, streams, events and modules die with theirs; VMM and pool memory does not.
#include "simcuda/api/entry.h"

using namespace simcuda;

namespace {

// These queries answer in spite of a sticky error.
Context& active_context(CUcontext handle = nullptr)
{
    Context* context = handle != nullptr ? &Context::at(handle) : top_context();
    if (context == nullptr) {
        throw Failure(CUDA_ERROR_INVALID_CONTEXT);
    }
    context->require_active();
    return *context;
}

void create_context(CUcontext* handle, unsigned flags, CUdevice ordinal)
{
    require(handle != nullptr);
    Context& context = Context::create(device_of(ordinal));
    context.flags = flags;
    context.activate();
    push_context(context);
    *handle = context.handle;
}

} // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice ordinal)
{
    return driver_call(__func__, [&] {
        Context& context = Context::primary_of(device_of(ordinal));
        out(handle) = context.handle;
        if (!context.active) {
            context.activate();
        }
        ++context.retains;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal)
{
    return driver_call(__func__, [&] {
        Context& context = Context::primary_of(device_of(ordinal));
        require(context.retains != 0, CUDA_ERROR_INVALID_CONTEXT);
        if (context.retains == 1) {
            // Another thread may retain it while its work drains.
            wait_for(outstanding_work(&context));
            require(context.retains != 0, CUDA_ERROR_INVALID_CONTEXT);
        }
        if (--context.retains == 0) {
            context.deactivate();
        }
    });
}

PATCHABLE_ENTRY(cuDevicePrimaryCtxReset, CUdevice ordinal)
{
    return driver_call(__func__, [&] { Context::primary_of(device_of(ordinal)).deactivate(); });
}

// The first version, which cuda.h hides and cudaDeviceReset calls.
#undef cuDevicePrimaryCtxReset
extern "C" CUresult cuDevicePrimaryCtxReset(CUdevice ordinal);
PATCHABLE_ENTRY(cuDevicePrimaryCtxReset, CUdevice ordinal)
{
    return driver_call(__func__, [&] { Context::primary_of(device_of(ordinal)).deactivate(); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active)
{
    return driver_call(__func__, [&] {
        const Context& context = Context::primary_of(device_of(ordinal));
        out(flags) = context.flags;
        out(active) = context.active ? 1 : 0;
    });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* handle, CUctxCreateParams* parameters, unsigned flags,
                     CUdevice ordinal)
{
    return driver_call(__func__, [&] {
        require(parameters == nullptr ||
                    (parameters->numExecAffinityParams == 0 && parameters->cigParams == nullptr),
                CUDA_ERROR_NOT_SUPPORTED);
        create_context(handle, flags, ordinal);
    });
}
#else
CUresult cuCtxCreate(CUcontext* handle, unsigned flags, CUdevice ordinal)
{
    return driver_call(__func__, [&] { create_context(handle, flags, ordinal); });
}
#endif

PATCHABLE_ENTRY(cuCtxDestroy, CUcontext handle)
{
    return driver_call(__func__, [&] {
        require(handle != nullptr);
        Context& context = active_context(handle);
        require(!context.is_primary, CUDA_ERROR_INVALID_CONTEXT);
        context.deactivate();
        if (top_context() == &context) {
            pop_context();
        }
    });
}

CUresult cuCtxPushCurrent(CUcontext handle)
{
    return driver_call(__func__, [&] {
        require(handle != nullptr);
        push_context(Context::at(handle));
    });
}

CUresult cuCtxPopCurrent(CUcontext* handle)
{
    return driver_call(__func__, [&] {
        const Context& popped = pop_context();
        if (handle != nullptr) {
            *handle = popped.handle;
        }
    });
}

CUresult cuCtxSetCurrent(CUcontext handle)
{
    return driver_call(__func__, [&] {
        Context* context = handle != nullptr ? &Context::at(handle) : nullptr;
        if (top_context() != nullptr) {
            pop_context();
        }
        if (context != nullptr) {
            push_context(*context);
        }
    });
}

CUresult cuCtxGetCurrent(CUcontext* handle)
{
    return driver_call(__func__, [&] {
        out(handle) = top_context() != nullptr ? top_context()->handle : nullptr;
    });
}

CUresult cuCtxGetDevice(CUdevice* ordinal)
{
    return driver_call(__func__, [&] { out(ordinal) = reported_ordinal(active_context().device); });
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long* id)
{
    return driver_call(__func__, [&] { out(id) = active_context(handle).id; });
}

CUresult cuCtxGetFlags(unsigned* flags)
{
    return driver_call(__func__, [&] { out(flags) = active_context().flags; });
}

CUresult cuCtxSetFlags(unsigned flags)
{
    return driver_call(__func__, [&] {
        wait_out_stalls();
        active_context().flags = flags;
    });
}

// It waits and stalls as a free does. No limit has an effect here.
CUresult cuCtxSetLimit(CUlimit limit, size_t /*value*/)
{
    return driver_call(__func__, [&] {
        require(limit < CU_LIMIT_MAX, CUDA_ERROR_UNSUPPORTED_LIMIT);
        stall_until_idle(&current_context());
    });
}

CUresult cuCtxSynchronize()
{
    return driver_call(__func__, [&] {
        const Context& context = current_context();
        require_no_capture_in(context);
        wait_for(outstanding_work(&context));
        driver().pools.trim_to_thresholds();
        context.require_usable();
    });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer_handle, unsigned flags)
{
    return driver_call(__func__, [&] {
        require(peer_handle != nullptr && flags == 0);
        Context& context = current_context();
        const Context& peer = active_context(peer_handle);
        require(peer.device != context.device &&
                    driver().settings.can_reach(context.device, peer.device),
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        require(context.peers.insert(peer.id).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer_handle)
{
    return driver_call(__func__, [&] {
        require(current_context().peers.erase(active_context(peer_handle).id) != 0,
                CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    });
}
