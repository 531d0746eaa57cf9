// Sends a message of each kind of memory between two worker processes.
#pragma once

#include "tools/info/process.h"

namespace ipcx::info {

// Both have started UCX on their GPU. Stops after a failure, which leaves them in no known state.
std::vector<Transfer> try_transfers(Process& sender, Process& receiver, Words& warnings);

// Adds those that are new, but for causes of staging, which go with their transfers.
void add_warnings(Words& warnings, const Words& complaints);

// The warnings and errors that UCX has logged there since the last call.
Words ucx_complaints(Process& process);

} // namespace ipcx::info
