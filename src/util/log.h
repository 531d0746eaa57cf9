// Messages. They go to whoever installed a sink: UCX's log in the module.
#pragma once

namespace ipcx::log {

enum class Level { error, warn, diag, debug };

using Sink = void (*)(Level level, const char* file, unsigned line, const char* text);

void set_sink(Sink sink);

// Control characters are replaced, so that text from a user or a peer stays on its line.
void write(Level level, const char* file, unsigned line, const char* format, ...) noexcept
    __attribute__((format(printf, 4, 5)));

} // namespace ipcx::log

#define IPCX_LOG_AT(level, ...) ::ipcx::log::write(level, __FILE__, __LINE__, __VA_ARGS__)
#define IPCX_LOG(level, ...) IPCX_LOG_AT(::ipcx::log::Level::level, __VA_ARGS__)
