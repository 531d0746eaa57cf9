// Patches the code of the driver calls that cuda/patch.h names, so that ipcx sees the program make
// them. UCM does the patching, and holds a call's entry closed for 50 ms meanwhile.
#pragma once

namespace ipcx::interpose {

// From this call on, cuda::request has a thread make the patch that it is asked for. The call
// itself patches nothing, and is to be made only once.
void allow_driver_patches();

} // namespace ipcx::interpose
