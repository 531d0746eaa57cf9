#pragma once

#include <functional>
#include <thread>

namespace ipcx {

// Starts a thread that takes none of the program's signals.
std::thread start_background_thread(const char* name, std::function<void()> body);

} // namespace ipcx
