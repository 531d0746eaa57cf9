#include "cuda/context.h"

#include "cuda/device.h"
#include "cuda/driver.h"
#include "util/status.h"

namespace ipcx::cuda {
namespace {

// Zero if the context is gone.
uint64_t id_of(CUcontext handle)
{
    unsigned long long id = 0;
    const Outcome outcome = IPCX_CU(cuCtxGetId, handle, &id);
    if (outcome.is_gone() || outcome.result == CUDA_ERROR_INVALID_CONTEXT) {
        return 0;
    }
    outcome.or_throw();
    return id + 1;
}

CUcontext current_handle()
{
    CUcontext handle = nullptr;
    const Outcome outcome = IPCX_CU(cuCtxGetCurrent, &handle);
    if (outcome.is_gone()) {
        return nullptr;
    }
    outcome.or_throw();
    return handle;
}

Error context_gone()
{
    return {Status::no_context, "the CUDA context has been destroyed"};
}

bool current_is_green()
{
    void* green = nullptr;
    return driver.green_context_of != nullptr &&
           driver.green_context_of(CU_STREAM_LEGACY, &green) == CUDA_SUCCESS && green != nullptr;
}

std::optional<Context> describe(CUcontext handle)
{
    // A thread mostly sees one context, or a green one and its primary, and learning a context's
    // device takes a push.
    struct Known {
        uint64_t id = 0;
        Context context;
    };
    thread_local Known last;

    const uint64_t id = handle == nullptr ? 0 : id_of(handle);
    if (id == 0) {
        return std::nullopt;
    }
    if (id != last.id && id != last.context.id) {
        Context context{handle, id};
        const ContextScope scope(context);
        IPCX_CU(cuCtxGetDevice, &context.device).or_throw();
        context.primary = PrimaryHold(context.device).handle() == handle;
        const std::optional<Context> described = !context.primary && current_is_green()
                                                     ? Context::active_primary(context.device)
                                                     : context;
        if (!described) {
            return std::nullopt;
        }
        last = {id, *described};
    }
    return last.context;
}

} // namespace

Context Context::from_handle(CUcontext handle)
{
    if (const std::optional<Context> context = describe(handle)) {
        return *context;
    }
    throw context_gone();
}

std::optional<Context> Context::current()
{
    return describe(current_handle());
}

std::optional<Context> Context::active_primary(int device)
{
    const PrimaryHold hold(device);
    const uint64_t id = hold.handle() == nullptr ? 0 : id_of(hold.handle());
    if (id == 0) {
        return std::nullopt;
    }
    return Context{hold.handle(), id, device, true};
}

std::optional<Context> Context::any()
{
    std::optional<Context> context = current();
    for (int device = 0; !context && device < std::ssize(devices()); ++device) {
        context = active_primary(device);
    }
    return context;
}

std::optional<Context> Context::on_device(int device)
{
    const std::optional<Context> context = current();
    return context && context->device == device ? context : active_primary(device);
}

bool Context::is_alive() const
{
    return id_of(handle) == id;
}

CaptureGuard::CaptureGuard() noexcept
    : exchanged_(IPCX_CU(cuThreadExchangeStreamCaptureMode, &mode_))
{
}

CaptureGuard::~CaptureGuard()
{
    if (exchanged_) {
        IPCX_CU(cuThreadExchangeStreamCaptureMode, &mode_).or_warn("a relaxed capture mode");
    }
}

PrimaryHold::PrimaryHold(int device) : device_(device)
{
    unsigned flags = 0;
    int active = 0;
    const Outcome state = IPCX_CU(cuDevicePrimaryCtxGetState, device, &flags, &active);
    if (state.is_gone()) {
        return;
    }
    state.or_throw();
    if (active != 0) {
        IPCX_CU(cuDevicePrimaryCtxRetain, &handle_, device).or_throw();
    }
}

PrimaryHold::~PrimaryHold()
{
    if (handle_ != nullptr) {
        IPCX_CU(cuDevicePrimaryCtxRelease, device_).or_warn("a hold on the primary context");
    }
}

ContextScope::ContextScope(const Context& context)
    : against_resets_(FreeGate::of_process(), FreeGate::Side::use, {&FreeGate::all_contexts, 1},
                      Time::max())
{
    const bool is_current = current_handle() == context.handle;
    if (!is_current && context.primary && primary_.emplace(context.device).handle() == nullptr) {
        throw context_gone();
    }
    if (!context.is_alive()) {
        throw context_gone();
    }
    if (!is_current) {
        IPCX_CU(cuCtxPushCurrent, context.handle).or_throw();
        pushed_ = true;
    }
}

ContextScope::~ContextScope()
{
    if (pushed_) {
        CUcontext popped = nullptr;
        IPCX_CU(cuCtxPopCurrent, &popped).or_warn("an entry on the thread's context stack");
    }
}

uint64_t free_memory_of(const Context& context)
{
    const ContextScope scope(context);
    size_t free = 0;
    size_t total = 0;
    IPCX_CU(cuMemGetInfo, &free, &total).or_throw();
    return free;
}

void synchronize_memory_operations() noexcept
{
    constexpr unsigned sync_memops = 0x80; // CU_CTX_SYNC_MEMOPS, which 12.0's header lacks.
    if (driver.set_context_flags != nullptr) {
        driver.set_context_flags(sync_memops);
    }
}

} // namespace ipcx::cuda
