// Parses values as people type them: in any letter case, and with spaces around the value or before
// its unit. Each parser returns nothing if the text is not valid.
#pragma once

#include "util/clock.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ipcx {

// Returns the text in lower case and without the white space around it.
std::string normalised(std::string_view text);

// Parses "y", "yes", "on", "true" or "1" as true, and "n", "no", "off", "false" or "0" as false.
std::optional<bool> parse_switch(std::string_view text);

// Parses a number of bytes, such as "16384", "1.5G", "64 MiB" or "2gb". Every prefix is a power of
// 1024, as in UCX.
std::optional<uint64_t> parse_size(std::string_view text);

// Parses a duration, such as "2", "2s", "500 ms" or "1min". A number without a unit means seconds.
std::optional<Duration> parse_duration(std::string_view text);

} // namespace ipcx
