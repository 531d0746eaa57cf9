// Patches the code of the driver calls that cuda/patch.h names, so that ipcx sees the program make
// them. UCM does the patching, which takes 50 ms for each function. A thread that calls the
// function meanwhile spins at its entry until the patch is complete.
#pragma once

namespace ipcx::interpose {

// From this call on, cuda::request has a thread make the patch that it is asked for. The call
// itself patches nothing, and is to be made only once.
void allow_driver_patches();

} // namespace ipcx::interpose
