// Whether the Open MPI on the path would hand GPU buffers to UCX.
#pragma once

#include "tools/info/findings.h"
#include "tools/info/text.h"

#include <chrono>

namespace ipcx::info {

// Returns nothing if PATH has no ompi_info. `transports` names the transports that `ucx` offers.
std::optional<OpenMpi> inspect_open_mpi(const Ucx& ucx, const Words& transports,
                                        std::chrono::seconds timeout);

} // namespace ipcx::info
