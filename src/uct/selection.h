// Whether ipcx is offered to UCX, and under which names.
#pragma once

#include "uct/settings.h"

namespace ipcx::uct {

// Says why not, once, unless the user has turned ipcx off or the host has no GPU.
bool is_to_be_offered(const Settings& settings);

bool is_by_ucp(const uct_iface_params_t& params);

// UCP's aliases are fixed, and it has read UCX_TLS before it loads a plugin. So ipcx passes a list
// that allows only the built-in by going by that name too.
bool is_offered_as_builtin();

// For each iface of ipcx's. Once past the list it takes its own name back, because peers match
// transports by name, and theirs may have had no list.
void note_own_iface(const uct_iface_params_t& params);

// For each iface of the built-in's, which UCP opens after ipcx's.
void note_builtin_iface(const uct_iface_params_t& params);

// Makes no CUDA call, which would break a program that forks later.
bool host_has_gpu();

} // namespace ipcx::uct
