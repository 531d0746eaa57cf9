// A worker process: one rank of one contender.
#pragma once

#include "tools/bench/protocol.h"

namespace ipcx::bench {

// Carries out the coordinator's requests until it hangs up.
void serve(const WorkerSocket& socket);

} // namespace ipcx::bench
