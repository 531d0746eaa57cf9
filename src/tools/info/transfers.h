// Sends a message of each kind of memory between two worker processes.
#pragma once

#include "tools/info/process.h"

namespace ipcx::info {

// Tries each transfer of `memory_kinds`. Both processes must have started UCX on their GPU. Stops
// after a failure, which leaves the processes in no known state.
std::vector<Transfer> try_transfers(Process& sender, Process& receiver, Words& warnings);

// Adds each complaint that `warnings` does not hold yet. Leaves out ipcx's explanations of why a
// buffer did not go directly, because each of those is reported with its transfer.
void add_warnings(Words& warnings, const Words& complaints);

// The warnings and errors that UCX has logged there since the last call.
Words ucx_complaints(Process& process);

} // namespace ipcx::info
