// Has UCM divert the driver calls that cuda/patch.h names to ipcx, each when it is first requested.
#pragma once

#include <cstdint>

namespace ipcx::interpose {

// Diverts the function at `entry` to `hook`, after it has stored in `original` how to reach the
// function's own code. Meanwhile, for 50 ms, callers spin at the entry. Returns whether it worked.
using Divert = bool (*)(void* entry, void* hook, const char* name, void** original);

// What the diverted calls need of the rest of ipcx.
struct Services {
    void (*advance_transfers)() = nullptr; // For a call that has to wait for transfers.
    // An allocation has been refused. Returns whether it is worth another try.
    bool (*make_room)(int device, uint64_t length) = nullptr;
};

// Patches nothing yet.
void allow_driver_patches(Divert divert, Services services);

// A fork waits for the patch that is under way, or the child would spin at that entry for ever.
void hold_patches_for_fork();
void release_patches_after_fork();

} // namespace ipcx::interpose
