// ipcx's log messages. They go to the Sink that has been installed, and are dropped if there is
// none. The UCX module installs a Sink that writes to UCX's log.
#pragma once

namespace ipcx::log {

enum class Level { error, warn, diag, debug };

// The destination of log messages. `wants` says whether a level is enabled, and `write` takes one
// formatted message.
struct Sink {
    bool (*wants)(Level level);
    void (*write)(Level level, const char* file, unsigned line, const char* text);
};

// Installs the sink, which must stay valid for as long as any message can be written.
void set_sink(const Sink* sink);

// Whether a sink is installed and wants messages of this level.
bool is_wanted(Level level) noexcept;

// Formats a message as printf does, and passes it to the sink. Control characters are replaced, so
// that text from a user or a peer stays on its line.
void write(Level level, const char* file, unsigned line, const char* format, ...) noexcept
    __attribute__((format(printf, 4, 5)));

} // namespace ipcx::log

// These two macros log a message, and evaluate its arguments only if the message is wanted.
// IPCX_LOG_AT takes an expression of type Level, and IPCX_LOG takes a level's name, such as `warn`.
#define IPCX_LOG_AT(level, ...)                                                                    \
    do {                                                                                           \
        if (const ::ipcx::log::Level ipcx_level = (level); ::ipcx::log::is_wanted(ipcx_level)) {   \
            ::ipcx::log::write(ipcx_level, __FILE__, __LINE__, __VA_ARGS__);                       \
        }                                                                                          \
    } while (false)
#define IPCX_LOG(level, ...) IPCX_LOG_AT(::ipcx::log::Level::level, __VA_ARGS__)
