// Whether ipcx is offered to UCX at all, by its settings and by UCX_TLS.
#pragma once

#include "uct/settings.h"

namespace ipcx::uct {

// Says why not, once, unless the user has turned ipcx off or the host has no GPU.
bool is_to_be_offered(const Settings& settings);

bool is_by_ucp(const uct_iface_params_t& params);

// Whether the caller may have a list of transports that allows ipcx only by the built-in's name;
// see uct/offer.h. Only UCP has such lists.
bool has_to_try_names(const Settings& settings);

// Makes no CUDA call, which would break a program that forks later.
bool host_has_gpu();

} // namespace ipcx::uct
