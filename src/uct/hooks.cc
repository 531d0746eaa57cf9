#include "uct/hooks.h"

#include "cuda/own_call.h"
#include "cuda/pool_import.h"
#include "interpose/driver_patches.h"
#include "uct/locate.h"
#include "uct/runtime.h"
#include "util/log.h"

#include <dlfcn.h>

#include <string>

namespace ipcx::uct {
namespace {

constexpr int priority = 1000; // As UCX's own caches.

std::atomic<MemoryHooks*> active{nullptr};
bool sees_every_unmap = false; // Set when ipcx steps in.

// A free of the runtime's passes here a second time, as the driver's.
thread_local bool is_within_free = false;

bool is_passed_over()
{
    return is_within_free || cuda::OwnCall::is_active();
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

bool divert(void* entry, void* hook, const char* name, void** original)
{
    return ucx.ucm_bistro_patch(entry, hook, name, original, nullptr) == UCS_OK;
}

} // namespace

MemoryHooks::MemoryHooks(ChannelDispatcher& dispatcher, copy::Contexts* contexts,
                         copy::ProgressThread& queues, proxy::Servers& servers)
    : dispatcher_(dispatcher), contexts_(contexts), queues_(queues), servers_(servers),
      installed_(ucx.ucm_set_event_handler(UCM_EVENT_MEM_TYPE_ALLOC, priority, on_allocation,
                                           this) == UCS_OK)
{
    if (!installed_) {
        IPCX_LOG(diag,
                 "UCX's memory hooks are off: peers hear of frees late, registered VMM ranges "
                 "go by proxy, and a context made after the worker gets only driver copies");
        return;
    }
    active = this;
    try {
        static std::once_flag once;
        std::call_once(once, step_in);
        if (sees_every_unmap) {
            dispatcher.exporter.vmm_ranges().expect_every_unmap();
        }
    } catch (...) {
        IPCX_LOG(warn, "peers may keep memory that is freed: %s", current_error().what());
    }
}

MemoryHooks::~MemoryHooks()
{
    ignore();
    if (installed_) {
        // Takes UCM's write lock, and so waits for the calls that have seen this object.
        ucx.ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_ALLOC, on_allocation, this);
    }
}

void MemoryHooks::ignore()
{
    active = nullptr;
}

void MemoryHooks::on_allocation(ucm_event_type_t /*type*/, ucm_event_t* /*event*/, void* hooks)
{
    // Before a context has memory, none of its kernels can be waiting for a transfer.
    const auto* const self = static_cast<MemoryHooks*>(hooks);
    if (!is_passed_over() && active == self && self->contexts_ != nullptr) {
        self->contexts_->load_into_current();
    }
}

template <typename Call>
int MemoryHooks::around(Span freed, Call call) noexcept
{
    const proxy::Servers::Exclusion exclusion(servers_, freed,
                                              Clock::now() + dispatcher_.channel.timeout());
    copy::free_count.fetch_add(1, std::memory_order_relaxed);
    queues_.before_free(freed);
    return call();
}

template <typename Call>
int MemoryHooks::free(uint64_t address, std::optional<CUstream> stream, Call call) noexcept
{
    if (address == 0 || is_passed_over()) {
        return call();
    }
    if (cuda::take_over_free(address)) {
        return 0;
    }
    MemoryHooks* const self = active;
    cuda::Allocation freed;
    if (self != nullptr) {
        exporter::log_and_ignore([&] { freed = cuda::allocation_at(address); });
    }
    if (freed.allocator == cuda::Allocator::none) {
        return call();
    }
    is_within_free = true;
    const auto reporting = self->dispatcher_.exporter.reporting_free();
    const int result = self->around(freed.span, [&] {
        if (stream) {
            self->dispatcher_.exporter.before_free_on(*stream, freed);
        }
        return call();
    });
    if (result == 0 && !stream) {
        self->dispatcher_.after_free(freed);
    }
    is_within_free = false;
    return result;
}

template <typename Call>
int MemoryHooks::free_host(uint64_t address, Call call) noexcept
{
    MemoryHooks* const self = active;
    if (self == nullptr || is_passed_over()) {
        return call();
    }
    Span freed;
    exporter::log_and_ignore([&] { freed = cuda::allocation_at(address).span; });
    return self->around(freed, call);
}

template <typename Call>
int MemoryHooks::allocate(uint64_t length, Call call) noexcept
{
    const int result = call();
    MemoryHooks* const self = active;
    return result == CUDA_ERROR_OUT_OF_MEMORY && self != nullptr &&
                   self->dispatcher_.make_room(cuda::no_device, length)
               ? call()
               : result;
}

template <typename Call>
int MemoryHooks::unmap(Span span, Call call) noexcept
{
    MemoryHooks* const self = active;
    if (self == nullptr || is_passed_over()) {
        return call();
    }
    const auto reporting = self->dispatcher_.exporter.reporting_free();
    const int result = self->around(span, call);
    if (result == 0) {
        self->dispatcher_.exporter.after_unmap(span);
    }
    return result;
}

void MemoryHooks::step_in()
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
            return free(address, std::nullopt, [&] { return call(address); });
        };
        const auto in_order = [](auto call, uint64_t address, CUstream stream) {
            return free(address, stream, [&] { return call(address, stream); });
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
        interpose::allow_driver_patches(divert, {Runtime::advance_transfers, Runtime::make_room});
        // Only with the driver patched are the calls of every library seen.
        sees_every_unmap = dlsym(ucm.get(), "ucm_orig_cuMemUnmap") != nullptr;
        copy::free_count += sees_every_unmap ? 1 : 0;
    }
}

} // namespace ipcx::uct
