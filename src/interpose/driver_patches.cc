#include "interpose/driver_patches.h"

#include "compat/ucx.h"
#include "cuda/driver.h"
#include "cuda/patch.h"
#include "cuda/pinned.h"
#include "cuda/pool_import.h"
#include "runtime/runtime.h"
#include "util/log.h"
#include "util/process_wide.h"
#include "util/status.h"
#include "util/task.h"

#include <dlfcn.h>
#include <pthread.h>

#include <thread>
#include <vector>

namespace ipcx::interpose {
namespace {

using namespace std::chrono_literals;
using cuda::Patch;
using cuda::PatchState;

std::array<std::atomic<PatchState>, static_cast<size_t>(Patch::resets) + 1> states{};

CUresult unregister_host_memory(void* address)
{
    const cuda::Unregistering unregistering(reinterpret_cast<uintptr_t>(address));
    // At exit there is no progress thread, and only this one can learn that the copies have ended.
    // No time limit is needed, since the copies wait for no peer.
    while (!unregistering.wait_for_copies(1ms)) {
        Runtime::advance_transfers();
    }
    return cuda::driver.cuMemHostUnregister(address);
}

CUresult create_chunk(CUmemGenericAllocationHandle* handle, size_t length,
                      const CUmemAllocationProp* properties, unsigned long long flags)
{
    const auto create = [&] { return cuda::driver.cuMemCreate(handle, length, properties, flags); };
    const CUresult result = create();
    return result == CUDA_ERROR_OUT_OF_MEMORY &&
                   properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                   Runtime::make_room(properties->location.id, length)
               ? create()
               : result;
}

CUresult (*reset_primary_v1)(CUdevice) = nullptr;
CUresult (*reset_primary_v2)(CUdevice) = nullptr;
CUresult (*destroy_context)(CUcontext) = nullptr;

// After two seconds the reset goes ahead, because a thread of ipcx's may be closing a mapping.
// Closing waits for the running kernels, and those may end only with the reset.
template <auto& Original, typename Argument>
CUresult reset(Argument argument)
{
    using cuda::FreeGate;
    const FreeGate::Pass pass(FreeGate::of_process(), FreeGate::Side::reset,
                              {&FreeGate::all_contexts, 1}, Clock::now() + 2s);
    return Original(argument);
}

struct Call {
    template <typename Function>
    Call(const char* name, Function* hook, Function*& original)
        : name(name), entry(dlsym(cuda::driver.library, name)), hook(reinterpret_cast<void*>(hook)),
          original(reinterpret_cast<void**>(&original))
    {
    }

    const char* name;
    void* entry;
    void* hook;
    void** original;
};

// Where `original` is a member of the driver table, ipcx's own calls pass the patch by, and so
// never spin at the entry.
std::vector<Call> calls_of(Patch patch)
{
    switch (patch) {
    case Patch::host_unregister:
        return {{"cuMemHostUnregister", unregister_host_memory, cuda::driver.cuMemHostUnregister}};
    case Patch::pool_imports:
        return {{"cuMemPoolImportPointer", cuda::import_for_program,
                 cuda::driver.cuMemPoolImportPointer},
                {"cuMemPoolDestroy", cuda::destroy_for_program, cuda::driver.cuMemPoolDestroy}};
    case Patch::chunk_creation:
        return {{"cuMemCreate", create_chunk, cuda::driver.cuMemCreate}};
    case Patch::resets:
        break;
    }
    // cudaDeviceReset calls the first version.
    return {{"cuDevicePrimaryCtxReset", reset<reset_primary_v1, CUdevice>, reset_primary_v1},
            {"cuDevicePrimaryCtxReset_v2", reset<reset_primary_v2, CUdevice>, reset_primary_v2},
            {"cuCtxDestroy_v2", reset<destroy_context, CUcontext>, destroy_context}};
}

PatchState divert_all(const std::vector<Call>& calls)
{
    PatchState state = PatchState::in_place;
    const Lock lock(process_wide().patching);
    for (const Call& call : calls) {
        if (call.entry != nullptr && ucx.ucm_bistro_patch(call.entry, call.hook, call.name,
                                                          call.original, nullptr) == UCS_OK) {
            IPCX_LOG(debug, "patched %s", call.name);
        } else {
            IPCX_LOG(diag, "the program's calls of %s go unseen", call.name);
            state = PatchState::unavailable;
        }
    }
    return state;
}

uint8_t first_byte_of(const Call& call)
{
    return call.entry != nullptr ? *static_cast<const volatile uint8_t*>(call.entry) : 0;
}

// Nothing waits for the thread, not even the exit. Throws if it cannot be started.
void start(Patch patch, std::atomic<PatchState>& state)
{
    const std::vector<Call> calls = calls_of(patch);
    const uint8_t unpatched = first_byte_of(calls.front());
    run_in_pool([calls, &state] { state = divert_all(calls); });

    // The program's very next call may import the same pointer, or ask for the memory that it has
    // just freed. That call cannot pass unseen once UCM has closed the entry, which is the thread's
    // first step. That takes long only if the thread waits for a core, or for an earlier patch.
    const bool is_urgent = patch == Patch::pool_imports || patch == Patch::chunk_creation;
    for (const Time deadline = Clock::now() + 1s;
         is_urgent && first_byte_of(calls.front()) == unpatched && state == PatchState::under_way &&
         Clock::now() < deadline;) {
        std::this_thread::yield();
    }
}

PatchState request_patch(Patch patch) noexcept
{
    std::atomic<PatchState>& state = states[static_cast<size_t>(patch)];
    if (PatchState seen = state; seen == PatchState::not_requested &&
                                 state.compare_exchange_strong(seen, PatchState::under_way)) {
        try {
            start(patch, state);
        } catch (...) {
            IPCX_LOG(debug, "patching the driver later: %s", current_error().what());
            state = PatchState::not_requested;
        }
    }
    return state;
}

// A fork waits for the patch that is under way, or the child would spin at that entry for ever.
void hold_patches_for_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS
{
    if (process_wide().this_thread().fork_holds++ == 0) {
        process_wide().patching.lock();
    }
}

void release_patches_after_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS
{
    if (--process_wide().this_thread().fork_holds == 0) {
        process_wide().patching.unlock();
    }
}

} // namespace

void allow_driver_patches()
{
    // Registered after the runtime's handlers, so a fork waits here before it takes their locks.
    pthread_atfork(hold_patches_for_fork, release_patches_after_fork, release_patches_after_fork);
    cuda::patcher = request_patch;
}

} // namespace ipcx::interpose
