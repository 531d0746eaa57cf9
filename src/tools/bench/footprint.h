// The memory that a UCP worker takes beyond the program's buffers.
#pragma once

#include "tools/bench/trial.h"

namespace ipcx::bench {

// Compares ipcx's trials, the `subjects`, with `builtin`. The trials' processes must have started
// and done nothing else, and every other process on the GPU must be idle.
std::vector<Row> measure_footprint(const Case& benchmark, std::vector<Trial>& subjects,
                                   Trial& builtin);

} // namespace ipcx::bench
