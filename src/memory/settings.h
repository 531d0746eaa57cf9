#pragma once

#include "peer/channel.h"

#include <cstdint>
#include <limits>
#include <optional>

namespace ipcx::memory {

inline constexpr uint64_t unlimited = std::numeric_limits<uint64_t>::max();
inline constexpr uint64_t default_max_regions = 16384;

// Less freed memory than this is in nobody's way. Notices about smaller cudaMalloc allocations are
// gathered, and nobody waits for them.
inline constexpr uint64_t least_large_allocation = uint64_t{64} << 20;

// An empty value is "auto".
struct Settings {
    peer::ChannelSettings channel;
    bool strict = false;
    bool keeps_unused_mappings = true;
    std::optional<uint64_t> max_regions;
    std::optional<uint64_t> max_bytes;
    std::optional<uint64_t> reclaim_threshold;
    Duration longest_close = std::chrono::milliseconds(200); // Of one mapping, when UCX closes.
};

} // namespace ipcx::memory
