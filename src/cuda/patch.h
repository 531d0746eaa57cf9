// Some of the program's driver calls are safe beside ipcx only if ipcx sees them, and UCM does not
// report them. Seeing one takes a patch of the driver's code, which src/interpose makes. A patch
// costs 50 ms of a core for each call, so it is requested only when its danger first arises.
#pragma once

#include <atomic>
#include <cstdint>

namespace ipcx::cuda {

enum class Patch : uint8_t {
    host_unregister, // For PinnedHold.
    pool_imports,    // For the table in pool_import.h.
    chunk_creation, // For rescuing a cuMemCreate that is refused while importers hold freed memory.
    resets,         // For ResetGuard.
};

enum class PatchState : uint8_t { not_requested, under_way, in_place, unavailable };

// Null where UCM leaves the driver's code alone.
inline std::atomic<PatchState (*)(Patch) noexcept> patcher{nullptr};

// The first call for a patch has a thread make it. No call waits for that thread to finish.
inline PatchState request(Patch patch) noexcept
{
    const auto request_of_patcher = patcher.load(std::memory_order_acquire);
    return request_of_patcher != nullptr ? request_of_patcher(patch) : PatchState::unavailable;
}

} // namespace ipcx::cuda
