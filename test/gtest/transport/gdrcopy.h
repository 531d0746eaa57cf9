// A stand-in for UCX's gdrcopy module, with that module's name, abilities and figures. It changes
// UCP's choice of protocol as the real one does.
#pragma once

namespace ipcx::test {

// Before the process's first UCX context.
void add_gdrcopy();

} // namespace ipcx::test
