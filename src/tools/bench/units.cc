#include "tools/bench/units.h"

#include "util/parse.h"

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace ipcx::bench {

uint64_t parse_size(std::string_view text)
{
    const std::optional<uint64_t> bytes = ipcx::parse_size(text);
    if (!bytes) {
        throw std::invalid_argument("'" + std::string(text) +
                                    "' is not a size, such as 100, 4k, 64KiB, 2M or 1GB");
    }
    return *bytes;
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
