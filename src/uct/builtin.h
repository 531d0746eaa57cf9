// Living beside UCX's own cuda_ipc, or taking its place.
#pragma once

#include "uct/ucx.h"

#include <optional>

namespace ipcx::uct {

// Once, before any iface is opened.
void watch_builtin();

// Whether the built-in is open and offers no get, as by default on a host without NVLink.
bool builtin_never_gets();

// What users set for the built-in, and mean for GPU IPC as such.
struct BuiltinSettings {
    bool has_cache = true;          // UCX_CUDA_IPC_CACHE
    bool is_get_turned_off = false; // UCX_CUDA_IPC_ENABLE_GET_ZCOPY
};
BuiltinSettings builtin_settings();

// What the built-in tells UCP, which decides a message's protocol.
struct BuiltinEstimate {
    layout::PerfAttr perf{};
    bool has_get = false;
};

// If UCP has not opened the built-in, this opens it on `worker` for a moment. Gives nothing if that
// fails.
std::optional<BuiltinEstimate> builtin_estimate(uct_worker_h worker);

// Makes the built-in report no memory domain. Peers match transports by name, so otherwise our keys
// would reach its unpacker.
void silence_builtin();

} // namespace ipcx::uct
