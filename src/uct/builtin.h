// Living beside UCX's own cuda_ipc, or taking its place.
#pragma once

#include "uct/ucx.h"

#include <optional>

namespace ipcx::uct {

// Once, before any iface is opened.
void watch_builtin();

// UCX_CUDA_IPC_CACHE, which users set for the built-in and mean for GPU IPC as such.
bool builtin_has_cache();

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
