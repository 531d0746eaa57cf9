#include "interpose/memory_hooks.h"

#include "compat/locate.h"
#include "compat/ucx.h"
#include "cuda/own_call.h"
#include "cuda/pool_import.h"
#include "interpose/driver_patches.h"
#include "util/log.h"

#include <dlfcn.h>

#include <string>

namespace ipcx::interpose {
namespace {

constexpr int priority = 1000; // As UCX's own caches.

// The runtime that gets the reports. It outlives each hook that has seen it here.
std::atomic<Runtime*> hooked_runtime{nullptr};

// A free of the runtime's passes here a second time, as the driver's.
thread_local bool is_within_free = false;

bool is_passed_over()
{
    return is_within_free || cuda::OwnCall::is_active();
}

Runtime* listener()
{
    Runtime* const runtime = hooked_runtime;
    return runtime != nullptr && runtime->follows_memory_calls() ? runtime : nullptr;
}

// UCM calls the driver or the runtime through a pointer named ucm_orig_NAME. This makes it call
// `Wrapper` instead, with the old pointer in front of the arguments.
template <typename Wrapper, typename... Arguments>
void wrap(void* ucm, const std::string& name, Wrapper /*wrapper*/)
{
    using Call = int (*)(Arguments...);
    static std::atomic<Call> original{nullptr}; // Other threads may be allocating already.
    if (auto* const slot = static_cast<Call*>(dlsym(ucm, ("ucm_orig_" + name).c_str()))) {
        original = *slot;
        std::atomic_ref<Call>(*slot).store(
            [](Arguments... all) { return Wrapper()(original.load(), all...); });
    }
}

// Otherwise the user has told UCM to leave the driver's code alone.
bool has_patched_driver(void* ucm)
{
    void** const slot = static_cast<void**>(dlsym(ucm, "ucm_orig_cuMemFreeHost"));
    return slot != nullptr && *slot != dlsym(ucm, "ucm_orig_cuMemFreeHost_dlsym");
}

void on_allocation(ucm_event_type_t /*type*/, ucm_event_t* /*event*/, void* /*argument*/)
{
    // Before a context has memory, none of its kernels can be waiting for a transfer.
    Runtime* const runtime = listener();
    if (runtime != nullptr && runtime->uses_kernel() && !is_passed_over()) {
        runtime->contexts.load_into_current();
    }
}

template <typename Call>
int around_free(Runtime& runtime, Span freed, Call call) noexcept
{
    const proxy::Servers::Exclusion exclusion(runtime.proxies.servers(), freed);
    copy::free_count.fetch_add(1, std::memory_order_relaxed);
    runtime.progress_thread.before_free(freed);
    const int result = call();
    // Another thread may have asked the driver about that memory meanwhile.
    copy::free_count.fetch_add(1, std::memory_order_relaxed);
    return result;
}

template <typename Call>
int free_on_gpu(uint64_t address, std::optional<CUstream> stream, Call call) noexcept
{
    if (address == 0 || is_passed_over()) {
        return call();
    }
    if (cuda::take_over_free(address)) {
        return 0;
    }
    Runtime* const runtime = listener();
    cuda::Allocation freed;
    if (runtime != nullptr) {
        exporter::log_and_ignore([&] { freed = cuda::allocation_at(address); });
    }
    if (freed.allocator == cuda::Allocator::none) {
        return call();
    }
    is_within_free = true;
    const auto reporting = runtime->dispatcher.exporter.reporting_free();
    const int result = around_free(*runtime, freed.span, [&] {
        if (stream) {
            runtime->dispatcher.exporter.before_free_on(*stream, freed);
        }
        return call();
    });
    if (result == 0 && !stream) {
        runtime->dispatcher.after_free(freed);
    }
    is_within_free = false;
    return result;
}

template <typename Call>
int free_host(uint64_t address, Call call) noexcept
{
    Runtime* const runtime = listener();
    if (runtime == nullptr || is_passed_over()) {
        return call();
    }
    Span freed;
    exporter::log_and_ignore([&] { freed = cuda::allocation_at(address).span; });
    return around_free(*runtime, freed, call);
}

template <typename Call>
int allocate(uint64_t length, Call call) noexcept
{
    const int result = call();
    Runtime* const runtime = listener();
    return result == CUDA_ERROR_OUT_OF_MEMORY && runtime != nullptr &&
                   runtime->dispatcher.make_room(cuda::no_device, length)
               ? call()
               : result;
}

template <typename Call>
int unmap(Span span, Call call) noexcept
{
    Runtime* const runtime = listener();
    if (runtime == nullptr || is_passed_over()) {
        return call();
    }
    const auto reporting = runtime->dispatcher.exporter.reporting_free();
    const int result = around_free(*runtime, span, call);
    if (result == 0) {
        runtime->dispatcher.exporter.after_unmap(span);
    }
    return result;
}

void replace_ucms_pointers()
{
    const Library ucm = loaded_beside("libucm_cuda", "ucm_set_event_handler",
                                      reinterpret_cast<void*>(ucx.ucm_set_event_handler));
    if (!ucm) {
        throw Error(Status::driver_error, "UCM's CUDA module is not loaded");
    }
    const bool may_patch = has_patched_driver(ucm.get());
    // Each lambda is a type of its own, and so gets its own old pointer.
    const auto wrap_frees = [&](const std::string& name, const std::string& async_name, auto tag) {
        const auto now = [](auto call, uint64_t address) {
            return free_on_gpu(address, std::nullopt, [&] { return call(address); });
        };
        const auto in_order = [](auto call, uint64_t address, CUstream stream) {
            return free_on_gpu(address, stream, [&] { return call(address, stream); });
        };
        static_cast<void>(tag);
        wrap<decltype(now), uint64_t>(ucm.get(), name, now);
        wrap<decltype(in_order), uint64_t, CUstream>(ucm.get(), async_name, in_order);
    };
    wrap_frees("cuMemFree_v2", "cuMemFreeAsync", 0);
    wrap_frees("cudaFree", "cudaFreeAsync", 0U);
    const auto freeing_host = [](auto call, uint64_t address) {
        return free_host(address, [&] { return call(address); });
    };
    wrap<decltype(freeing_host), uint64_t>(ucm.get(), "cuMemFreeHost", freeing_host);
    const auto unmapping = [](auto call, uint64_t address, size_t length) {
        return unmap({address, length}, [&] { return call(address, length); });
    };
    wrap<decltype(unmapping), uint64_t, size_t>(ucm.get(), "cuMemUnmap", unmapping);
    const auto wrap_allocation = [&]<typename... Rest>(const std::string& name) {
        const auto allocating = [](auto call, uint64_t* address, size_t length, Rest... rest) {
            return allocate(length, [&] { return call(address, length, rest...); });
        };
        wrap<decltype(allocating), uint64_t*, size_t, Rest...>(ucm.get(), name, allocating);
    };
    wrap_allocation.operator()<>("cuMemAlloc_v2");
    wrap_allocation.operator()<unsigned>("cuMemAllocManaged");
    wrap_allocation.operator()<CUstream>("cuMemAllocAsync");
    wrap_allocation.operator()<CUmemoryPool, CUstream>("cuMemAllocFromPoolAsync");
    const auto allocating_rows = [](auto call, uint64_t* address, size_t* pitch, size_t width,
                                    size_t height, unsigned element) {
        return allocate(width * height,
                        [&] { return call(address, pitch, width, height, element); });
    };
    wrap<decltype(allocating_rows), uint64_t*, size_t*, size_t, size_t, unsigned>(
        ucm.get(), "cuMemAllocPitch_v2", allocating_rows);
    if (may_patch) {
        allow_driver_patches();
        // Only with the driver patched are the calls of every library seen.
        copy::sees_every_unmap = dlsym(ucm.get(), "ucm_orig_cuMemUnmap") != nullptr;
    }
}

void unhook(Runtime* runtime)
{
    hooked_runtime = nullptr;
    // Takes UCM's write lock, and so waits for the hooks that have seen the runtime.
    ucx.ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_ALLOC, on_allocation, runtime);
}

} // namespace

std::shared_ptr<void> hook_memory_calls(Runtime& runtime)
{
    if (ucx.ucm_set_event_handler(UCM_EVENT_MEM_TYPE_ALLOC, priority, on_allocation, &runtime) !=
        UCS_OK) {
        IPCX_LOG(diag,
                 "UCX's memory hooks are off: peers hear of frees late, registered VMM ranges "
                 "go by proxy, and a context made after the worker gets only driver copies");
        return nullptr;
    }
    std::shared_ptr<void> hooks(&runtime, unhook);
    hooked_runtime = &runtime;
    try {
        static std::once_flag once;
        std::call_once(once, replace_ucms_pointers);
        if (copy::sees_every_unmap) {
            runtime.dispatcher.exporter.vmm_ranges().expect_every_unmap();
        }
    } catch (...) {
        IPCX_LOG(warn, "peers may keep memory that is freed: %s", current_error().what());
    }
    return hooks;
}

} // namespace ipcx::interpose
