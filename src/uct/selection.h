// Decides whether ipcx is offered to UCX at all, from its settings and from UCX_TLS.
#pragma once

#include "uct/settings.h"

namespace ipcx::uct {

// Whether ipcx offers its memory domains. If not, one warning says why, unless the user has turned
// ipcx off or the host has no GPU.
bool is_to_be_offered(const Settings& settings);

// Whether the caller may have a list of transports that allows ipcx only by the built-in's name;
// see uct/offer.h. Only UCP has such lists.
bool has_to_try_names(const Settings& settings);

// Whether the host has a GPU. The function asks NVML and makes no CUDA call, since such a call
// would break a program that forks later.
bool host_has_gpu();

} // namespace ipcx::uct
