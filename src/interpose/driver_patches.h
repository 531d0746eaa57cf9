// Patches the code of the driver calls that cuda/patch.h names, so that ipcx sees the program make
// them. UCM does the patching, which takes 50 ms for each function. A thread that calls the
// function meanwhile spins at its entry until the patch is complete.
#pragma once

namespace ipcx::interpose {

// Enables cuda::request, which from now on has a background thread make each patch that is
// requested. `allow_driver_patches` itself patches nothing, and is to be called only once.
void allow_driver_patches();

} // namespace ipcx::interpose
