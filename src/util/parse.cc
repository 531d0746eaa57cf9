#include "util/parse.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ipcx {
namespace {

struct Quantity {
    long double number = 0;
    std::string unit;
};

// By hand, because strtod follows the program's locale.
std::optional<Quantity> parse_quantity(std::string_view text)
{
    const std::string clean = normalised(text);
    const size_t unit = std::min(clean.find_first_not_of("0123456789."), clean.size());
    const std::string_view digits = std::string_view(clean).substr(0, unit);
    const auto points = static_cast<size_t>(std::ranges::count(digits, '.'));
    if (points > 1 || digits.size() == points) {
        return std::nullopt;
    }
    Quantity quantity{0, normalised(clean.substr(unit))};
    long double divisor = 1;
    bool in_fraction = false;
    for (const char digit : digits) {
        if (digit == '.') {
            in_fraction = true;
        } else {
            quantity.number = 10 * quantity.number + (digit - '0');
            divisor *= in_fraction ? 10 : 1;
        }
    }
    quantity.number /= divisor;
    return quantity;
}

} // namespace

std::string normalised(std::string_view text)
{
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    std::string clean(text.substr(0, text.find_last_not_of(blanks) + 1));
    for (char& letter : clean) {
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    }
    return clean;
}

std::optional<bool> parse_switch(std::string_view text)
{
    const std::string word = normalised(text);
    if (word == "y" || word == "yes" || word == "on" || word == "true" || word == "1") {
        return true;
    }
    if (word == "n" || word == "no" || word == "off" || word == "false" || word == "0") {
        return false;
    }
    return std::nullopt;
}

std::optional<uint64_t> parse_size(std::string_view text)
{
    const std::optional<Quantity> quantity = parse_quantity(text);
    if (!quantity) {
        return std::nullopt;
    }
    std::string_view unit = quantity->unit;
    long double bytes = quantity->number;
    constexpr std::string_view prefixes = "kmgt";
    if (!unit.empty() && prefixes.find(unit.front()) != std::string_view::npos) {
        bytes = std::ldexp(bytes, 10 * static_cast<int>(prefixes.find(unit.front()) + 1));
        unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
    } else if (bytes != std::floor(bytes)) {
        return std::nullopt;
    }
    if ((!unit.empty() && unit != "b") || !(bytes < std::ldexp(1.0L, 63))) {
        return std::nullopt;
    }
    return static_cast<uint64_t>(bytes);
}

std::optional<Duration> parse_duration(std::string_view text)
{
    using Unit = std::pair<std::string_view, long double>;
    constexpr std::array units{Unit{"", 1e9L},   Unit{"s", 1e9L},   Unit{"sec", 1e9L},
                               Unit{"ms", 1e6L}, Unit{"us", 1e3L},  Unit{"ns", 1.0L},
                               Unit{"m", 60e9L}, Unit{"min", 60e9L}};
    const std::optional<Quantity> quantity = parse_quantity(text);
    const auto* unit =
        quantity ? std::ranges::find(units, quantity->unit, &Unit::first) : units.end();
    if (unit == units.end() || !(quantity->number * unit->second < 1e18L)) {
        return std::nullopt;
    }
    return std::chrono::nanoseconds(std::llround(quantity->number * unit->second));
}

} // namespace ipcx
