// The two ways to read the counters.
#pragma once

namespace ipcx::uct {

// As /ipcx/NAME.
void add_counters_to_vfs();

// A line "ipcx[PID] NAME VALUE" for each, on stderr.
void print_counters() noexcept;

} // namespace ipcx::uct
