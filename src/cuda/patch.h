// Requests the patches through which ipcx intercepts some of the program's driver calls.
//
// The driver calls that `Patch` lists can conflict with ipcx's work unless ipcx learns of them, and
// UCM, UCX's library of memory hooks, does not report them. So src/interpose intercepts them by
// patching the driver's code. Patching one driver function takes 50 ms of a core, so a patch is
// requested only when the danger that it guards against first arises.
#pragma once

#include <atomic>
#include <cstdint>

namespace ipcx::cuda {

// The patches, each of which intercepts one group of driver functions.
enum class Patch : uint8_t {
    // Intercepts cuMemHostUnregister, for PinnedHold (see pinned.h).
    host_unregister,
    // Intercepts the program's imports from memory pools, so that pool_import.h can count them.
    pool_imports,
    // Intercepts cuMemCreate. If the driver refuses that call for lack of memory, ipcx closes its
    // mappings of memory that peers have freed, has the peers close their mappings of memory that
    // this process has freed, and then repeats the call.
    chunk_creation,
    // Intercepts the calls that reset or destroy a context, for ContextScope (see context.h).
    resets,
};

enum class PatchState : uint8_t { not_requested, under_way, in_place, unavailable };

// The function of src/interpose that `request` calls. It is null if UCM does not patch the driver's
// code in this process, and then ipcx does not either.
inline std::atomic<PatchState (*)(Patch) noexcept> patcher{nullptr};

// Requests a patch, and returns its present state. The first request has a background thread make
// the patch. No call waits for that thread to finish. But the first request for `pool_imports` or
// `chunk_creation` waits up to a second for the patching to begin, so that the program's next call
// cannot pass unseen.
inline PatchState request(Patch patch) noexcept
{
    const auto request_of_patcher = patcher.load(std::memory_order_acquire);
    return request_of_patcher != nullptr ? request_of_patcher(patch) : PatchState::unavailable;
}

} // namespace ipcx::cuda
