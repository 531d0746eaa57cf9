// An RMA key goes to every enabled transport. The built-in maps the first that it sees of each GPU
// and never closes that, so the memory would not come back. ipcx therefore answers for it wherever
// it has just unpacked the same key.
//
// That includes UCX's GPU-side API, whose kernels get ipcx's mappings through the built-in's lane.
// UCP allows a worker only one such transport, and the built-in's also reaches peers without ipcx
// and other hosts.
#pragma once

#include "uct/ucx.h"

namespace ipcx::uct {

// Once.
void hook_builtin_keys(layout::Component& builtin);

// For each of the built-in's ifaces, as it is opened.
void watch_builtin_iface(uct_md_h md, uct_iface_h iface);

// For each key that ipcx is shown, and whether it maps that, now or later.
void note_own_key(const void* packed, bool is_mapped);

} // namespace ipcx::uct
