// Starts ipcx's background threads.
#pragma once

#include <functional>
#include <thread>

namespace ipcx {

// Starts a named thread that takes none of the program's signals. The thread blocks every signal
// except those of its own faults, such as SIGSEGV.
std::thread start_background_thread(const char* name, std::function<void()> body);

} // namespace ipcx
