// Has UCM divert the driver calls that cuda/patch.h names to ipcx, each when it is first requested.
#pragma once

namespace ipcx::interpose {

// Diverts the function at `entry` to `hook`, after it has stored in `original` how to reach the
// function's own code. Meanwhile, for 50 ms, callers spin at the entry. Returns whether it worked.
using Divert = bool (*)(void* entry, void* hook, const char* name, void** original);

// Patches nothing yet. A call that has to wait for transfers calls `advance` meanwhile.
void allow_driver_patches(Divert divert, void (*advance)());

// A fork waits for the patch that is under way, or the child would spin at that entry for ever.
void hold_patches_for_fork();
void release_patches_after_fork();

} // namespace ipcx::interpose
