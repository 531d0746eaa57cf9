// Lets ipcx live beside UCX's own cuda_ipc, which is called the built-in, or take its place.
#pragma once

#include "compat/ucx.h"

#include <optional>

namespace ipcx::interpose {

// Hooks the opening of the built-in's ifaces, and its keys; see interpose/builtin_keys.h. This is
// to be called once, before any iface is opened.
void watch_builtin();

// False if the user has set UCX_CUDA_IPC_CACHE=n. That setting is the built-in's, but users mean it
// for all CUDA IPC, so ipcx then keeps no unused mappings either.
bool builtin_has_cache();

// What the built-in tells UCP of its speed, from which UCP chooses a message's protocol.
struct BuiltinEstimate {
    layout::PerfAttr perf{};
    bool has_get = false;
};

// Returns the built-in's estimate. If UCP has not opened the built-in, the call opens it on
// `worker` for a moment, and returns nothing if that fails.
std::optional<BuiltinEstimate> builtin_estimate(uct_worker_h worker);

// Makes the built-in report no memory domain, for UCX_CUDA_IPCX_REPLACE_BUILTIN. This is called in
// place of `watch_builtin`.
void silence_builtin();

} // namespace ipcx::interpose
