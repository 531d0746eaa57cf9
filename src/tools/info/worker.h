// A worker process, which carries out the requests of ipcx_info. Only worker processes use CUDA and
// UCX, so that ipcx_info can report a crash or a hang in either library.
#pragma once

#include "tools/info/protocol.h"

namespace ipcx::info {

void serve(const WorkerSocket& socket);

} // namespace ipcx::info
