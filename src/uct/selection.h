// Decides whether ipcx is offered to UCX at all, from its settings and from UCX_TLS.
#pragma once

#include "uct/settings.h"

namespace ipcx::uct {

// What ipcx offers the caller that is listing UCT's memory domains.
enum class Selection : uint8_t {
    stay_out,
    // ipcx offers its transport as cuda_ipcx.
    own_name,
    // ipcx tries several names (see uct/offer.h), because the caller may have a list of transports
    // that allows ipcx only by the name of UCX's own transport, cuda_ipc. Only UCP has such lists.
    try_names,
};

// If ipcx stays out because UCX lacks its CUDA module or a setting is bad, one warning says why.
// There is no warning if the user has turned ipcx off or the host has no GPU. Nor is there one if
// ipcx stays out because the CUDA driver cannot be loaded or shows this process no GPU.
Selection select(const Settings& settings);

// Whether the host has a GPU. The function asks NVML and makes no CUDA call, since such a call
// would break a program that forks later.
bool host_has_gpu();

} // namespace ipcx::uct
