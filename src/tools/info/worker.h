// A worker process. Only these use CUDA and UCX, so that a crash or a hang there gets reported.
#pragma once

#include "tools/info/protocol.h"

namespace ipcx::info {

void serve(const Channel& channel);

} // namespace ipcx::info
