#pragma once

#include <cstdint>
#include <limits>
#include <optional>

namespace ipcx::importer {

inline constexpr uint64_t unlimited = std::numeric_limits<uint64_t>::max();
inline constexpr uint64_t default_max_regions = 16384;

// An empty value is "auto".
struct CacheSettings {
    bool keeps_unused_mappings = true;
    std::optional<uint64_t> max_regions;
    std::optional<uint64_t> max_bytes;
    std::optional<uint64_t> reclaim_threshold;
};

} // namespace ipcx::importer
