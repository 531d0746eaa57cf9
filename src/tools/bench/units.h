// Sizes and times as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ipcx::bench {

inline constexpr uint64_t kib = 1024;
inline constexpr uint64_t mib = 1024 * kib;
inline constexpr uint64_t gib = 1024 * mib;

constexpr uint64_t round_up(uint64_t value, uint64_t step)
{
    return (value + step - 1) / step * step;
}

// Parses a size as ipcx's settings write it, such as "4k". Throws std::invalid_argument.
uint64_t parse_size(std::string_view text);

std::string format_size(uint64_t bytes);
std::string format_seconds(double seconds);

// Three significant digits, and no exponent.
std::string format_number(double value);

} // namespace ipcx::bench
