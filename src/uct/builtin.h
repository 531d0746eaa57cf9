// Taking the place of UCX's own cuda_ipc, for job scripts that name it.
#pragma once

namespace ipcx::uct {

// Makes the built-in report no memory domain. Peers match transports by name, so otherwise our keys
// would reach its unpacker.
void silence_builtin();

} // namespace ipcx::uct
