// The memory that a UCP worker takes beyond the program's buffers.
#pragma once

#include "tools/bench/trial.h"

namespace ipcx::bench {

// The trials' processes must have started and done nothing else, and all others must be idle.
std::vector<Row> measure_footprint(const Case& benchmark, std::vector<Trial>& subjects,
                                   Trial& builtin);

} // namespace ipcx::bench
