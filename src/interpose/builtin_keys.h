// Keeps the built-in, UCX's own cuda_ipc, from mapping memory that ipcx maps.
//
// A UCP key for put and get has one part for each enabled transport. The built-in maps the first
// allocation that it sees of each GPU and never closes that mapping, so the memory would stay in
// use after its owner has freed it. When ipcx has just unpacked its own part of a key, it therefore
// intercepts the built-in's part. While the built-in has never had an endpoint, ipcx refuses that
// part as unreachable. Afterwards, from UCX 1.21 on, ipcx unpacks that part in the built-in's place
// if ipcx maps the memory. In any other case the built-in unpacks its part itself.
//
// Kernels that use UCX's GPU-side API then get ipcx's mappings through the built-in's lane. ipcx
// has no lane of its own for that API, because UCP allows a worker only one such lane, and the
// built-in's lane also reaches other hosts and peers without ipcx.
#pragma once

#include "compat/ucx.h"

namespace ipcx::interpose {

// Hooks the built-in's functions for keys. This is to be called once.
void hook_builtin_keys(layout::Component& builtin);

// Hooks the functions of one of the built-in's ifaces, which has just been opened on `md`.
void watch_builtin_iface(uct_md_h md, uct_iface_h iface);

// To be called for each key that ipcx is asked to unpack. `is_mapped` says whether ipcx maps that
// memory, now or later. UCP unpacks the built-in's part of the same key next, on the same thread.
void note_own_key(const void* packed, bool is_mapped);

} // namespace ipcx::interpose
