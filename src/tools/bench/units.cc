#include "tools/bench/units.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace ipcx::bench {
namespace {

// 0 if the unit is unknown.
uint64_t bytes_in(std::string_view unit)
{
    std::string lower;
    for (const char letter : unit) {
        if (letter != ' ') {
            lower += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
        }
    }
    if (lower.empty() || lower == "b") {
        return 1;
    }
    const size_t power = std::string_view("kmg").find(lower.front());
    const std::string ending = lower.substr(1);
    if (power == std::string_view::npos || !(ending.empty() || ending == "b" || ending == "ib")) {
        return 0;
    }
    return kib << (10 * power);
}

} // namespace

uint64_t parse_size(std::string_view text)
{
    uint64_t count = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), count);
    const uint64_t unit = bytes_in({rest, text.end()});
    if (error != std::errc() || unit == 0 || count > std::numeric_limits<uint64_t>::max() / unit) {
        throw std::invalid_argument("'" + std::string(text) +
                                    "' is not a size, such as 100, 4k, 64KiB, 2M or 1GB");
    }
    return count * unit;
}

std::string format_size(uint64_t bytes)
{
    constexpr std::array units = {" B", " KiB", " MiB", " GiB"};
    size_t unit = 0;
    while (unit + 1 < units.size() && bytes != 0 && bytes % kib == 0) {
        bytes /= kib;
        ++unit;
    }
    return std::to_string(bytes) + units[unit];
}

std::string format_seconds(double seconds)
{
    if (std::isinf(seconds)) {
        return "never";
    }
    if (std::abs(seconds) < 1e-3) {
        return format_number(seconds * 1e6) + " us";
    }
    return format_number(seconds * 1e3) + " ms";
}

std::string format_number(double value)
{
    int decimals = 0;
    for (double limit = 100; decimals < 3 && value != 0 && std::abs(value) < limit; limit /= 10) {
        ++decimals;
    }
    std::array<char, 400> text{}; // Holds any double.
    return {text.begin(),
            std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, decimals).ptr};
}

} // namespace ipcx::bench
