// Values as people type them: any letter case, with spaces around them or before a unit.
#pragma once

#include "util/clock.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ipcx {

// Trimmed and in lower case.
std::string normalised(std::string_view text);

std::optional<bool> parse_switch(std::string_view text);

// "16384", "1.5G", "64 MiB", "2gb". Every prefix is a power of 1024, as in UCX.
std::optional<uint64_t> parse_size(std::string_view text);

// "2", "2s", "500 ms", "1min". A plain number is seconds.
std::optional<Duration> parse_duration(std::string_view text);

} // namespace ipcx
