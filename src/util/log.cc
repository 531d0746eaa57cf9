#include "util/log.h"

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>

namespace ipcx::log {
namespace {

std::atomic<const Sink*> current_sink{nullptr};

} // namespace

void set_sink(const Sink* sink)
{
    current_sink = sink;
}

bool is_wanted(Level level) noexcept
{
    const Sink* const sink = current_sink;
    return sink != nullptr && sink->wants(level);
}

void write(Level level, const char* file, unsigned line, const char* format, ...) noexcept
{
    const Sink* const sink = current_sink;
    if (sink == nullptr) {
        return;
    }
    std::array<char, 768> text; // NOLINT(cppcoreguidelines-pro-type-member-init)
    va_list arguments;
    va_start(arguments, format);
    (void)std::vsnprintf(text.data(), text.size(), format, arguments);
    va_end(arguments);
    for (char* letter = text.data(); *letter != '\0'; ++letter) {
        if (static_cast<unsigned char>(*letter) < ' ' || *letter == '\x7f') {
            *letter = '?';
        }
    }
    sink->write(level, file, line, text.data());
}

} // namespace ipcx::log
