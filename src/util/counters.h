// Counts what this process has done, so that users and tests can see which path their data took.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// Applies the macro X to the name of each counter. Users see these names.
#define IPCX_COUNTERS(X)                                                                           \
    X(kernel_transfers)                                                                            \
    X(kernel_bytes)                                                                                \
    X(driver_transfers)                                                                            \
    X(driver_bytes)                                                                                \
    X(bounce_transfers)                                                                            \
    X(bounce_bytes)                                                                                \
    X(proxy_transfers)                                                                             \
    X(proxy_bytes)                                                                                 \
    X(legacy_transfers)                                                                            \
    X(legacy_bytes)                                                                                \
    X(vmm_transfers)                                                                               \
    X(vmm_bytes)                                                                                   \
    X(pool_transfers)                                                                              \
    X(pool_bytes)                                                                                  \
    X(own_transfers)                                                                               \
    X(own_bytes)                                                                                   \
    X(eager_copies)                                                                                \
    X(eager_bytes)                                                                                 \
    X(failed_transfers)                                                                            \
    X(batches)                                                                                     \
    X(batches_of_1)                                                                                \
    X(batches_of_2_to_15)                                                                          \
    X(batches_of_16_to_127)                                                                        \
    X(batches_of_128_or_more)                                                                      \
    X(withdrawn_batches)                                                                           \
    X(cache_hits)                                                                                  \
    X(cache_misses)                                                                                \
    X(mapped_regions)                                                                              \
    X(mapped_bytes)                                                                                \
    X(evicted_regions)                                                                             \
    X(reclaimed_bytes)                                                                             \
    X(fallbacks)                                                                                   \
    X(fallbacks_managed)                                                                           \
    X(fallbacks_pool_not_exportable)                                                               \
    X(fallbacks_vmm_not_exportable)                                                                \
    X(fallbacks_graph_memory)                                                                      \
    X(fallbacks_not_one_allocation)                                                                \
    X(fallbacks_too_many_chunks)                                                                   \
    X(fallbacks_export_failed)                                                                     \
    X(fallbacks_import_failed)                                                                     \
    X(fallbacks_no_context)                                                                        \
    X(fallbacks_no_peer_access)                                                                    \
    X(fallbacks_no_channel)                                                                        \
    X(fallbacks_timed_out)                                                                         \
    X(fallbacks_no_resources)                                                                      \
    X(fallbacks_corrupt_key)                                                                       \
    X(fallbacks_other_version)

namespace ipcx {

#define IPCX_COUNTER_ENUMERATOR(name) name,
enum class Counter : uint8_t { IPCX_COUNTERS(IPCX_COUNTER_ENUMERATOR) };
#undef IPCX_COUNTER_ENUMERATOR

#define IPCX_COUNTER_NAME(name) #name,
inline constexpr std::array counter_names{IPCX_COUNTERS(IPCX_COUNTER_NAME)};
#undef IPCX_COUNTER_NAME

inline std::array<std::atomic<uint64_t>, counter_names.size()> counter_values{};

inline void count(Counter counter, uint64_t amount = 1)
{
    counter_values[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
}

// Lowers a counter that shows a present amount, such as `mapped_bytes`.
inline void uncount(Counter counter, uint64_t amount = 1)
{
    count(counter, 0 - amount);
}

// Returns the counter's present value.
inline uint64_t counted(Counter counter)
{
    return counter_values[static_cast<size_t>(counter)].load(std::memory_order_relaxed);
}

} // namespace ipcx
