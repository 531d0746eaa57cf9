// Work whose caller waits for it only while it makes headway.
#pragma once

#include "util/clock.h"

#include <functional>

namespace ipcx {

using StepDone = std::function<void()>;

// Returns once `work` has ended, or has gone `longest_step` without calling its argument; it then
// goes on in the background. If no thread can be started, it runs on the caller's.
void run_detached(const char* name, Duration longest_step,
                  const std::function<void(const StepDone&)>& work);

// Waits for all such work, up to `limit`. For the process's exit.
void await_detached(Duration limit);

// Whether that wait has begun.
bool is_exiting();

// For a forked child, which has none of the threads.
void forget_detached();

} // namespace ipcx
