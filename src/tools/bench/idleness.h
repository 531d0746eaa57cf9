// What a process pays for the plugin if it opens UCX and moves no GPU data.
#pragma once

#include "tools/bench/trial.h"

namespace ipcx::bench {

// Each of the `repeats` samples starts new processes.
std::vector<Row> measure_idleness(const Case& benchmark, std::vector<Trial>& subjects,
                                  Trial& builtin, uint32_t repeats);

} // namespace ipcx::bench
