// The two ways in which a user reads ipcx's counters.
#pragma once

namespace ipcx {

// Shows each counter in UCX's VFS, as /ipcx/NAME.
void add_counters_to_vfs();

// Prints a line "ipcx[PID] NAME VALUE" for each counter on stderr.
void print_counters() noexcept;

} // namespace ipcx
