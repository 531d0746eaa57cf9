// How ipcx learns of the program's GPU allocations and frees.
//
// UCM diverts the driver calls that allocate and free memory. But UCM's report of a free comes
// before the call, and names neither the call nor its stream. So ipcx replaces the pointers through
// which UCM calls the driver.
#pragma once

#include "runtime/runtime.h"

namespace ipcx::interpose {

// Reports the program's allocations and frees to `runtime` for as long as the result lives. The
// reports come on the program's threads, under UCM's read lock. Only one result may exist at a
// time.
std::shared_ptr<void> hook_memory_calls(Runtime& runtime);

} // namespace ipcx::interpose
