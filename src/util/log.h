// Messages. They go to whoever installed a sink: UCX's log in the module.
#pragma once

namespace ipcx::log {

enum class Level { error, warn, diag, debug };

struct Sink {
    bool (*wants)(Level level);
    void (*write)(Level level, const char* file, unsigned line, const char* text);
};

// It must outlive every message.
void set_sink(const Sink* sink);

bool is_wanted(Level level) noexcept;

// Control characters are replaced, so that text from a user or a peer stays on its line.
void write(Level level, const char* file, unsigned line, const char* format, ...) noexcept
    __attribute__((format(printf, 4, 5)));

} // namespace ipcx::log

// The arguments are evaluated only if the message is wanted.
#define IPCX_LOG_AT(level, ...)                                                                    \
    do {                                                                                           \
        if (const ::ipcx::log::Level ipcx_level = (level); ::ipcx::log::is_wanted(ipcx_level)) {   \
            ::ipcx::log::write(ipcx_level, __FILE__, __LINE__, __VA_ARGS__);                       \
        }                                                                                          \
    } while (false)
#define IPCX_LOG(level, ...) IPCX_LOG_AT(::ipcx::log::Level::level, __VA_ARGS__)
