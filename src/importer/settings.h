// The user's settings for the mapping cache.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

namespace ipcx::importer {

inline constexpr uint64_t unlimited = std::numeric_limits<uint64_t>::max();
inline constexpr uint64_t default_max_regions = 16384;

// Says how much the cache keeps mapped. An empty value stands for the setting "auto".
struct CacheSettings {
    // False if the user has turned off the cache of UCX's built-in cuda_ipc. A region is then
    // closed as soon as no key uses it.
    bool keeps_unused_mappings = true;
    // How many regions stay mapped. "auto" is `default_max_regions`.
    std::optional<uint64_t> max_regions;
    // How many bytes stay mapped. "auto" is `unlimited`.
    std::optional<uint64_t> max_bytes;
    // How many bytes of legacy regions may wait to be closed before a background thread closes them
    // all, even though that waits for the program's kernels. deferred_close.h describes "auto".
    std::optional<uint64_t> reclaim_threshold;
};

} // namespace ipcx::importer
