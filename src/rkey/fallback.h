// Why a GPU buffer is not mapped, and how the user gets to know.
#pragma once

#include "util/status.h"

#include <atomic>
#include <cstdint>

namespace ipcx {

// Keys carry the values up to `no_resources`.
enum class FallbackReason : uint8_t {
    host_memory,
    chunks_not_listed, // A standing key, whose importer asks the owner for the chunks later.
    managed,
    pool_not_exportable,
    vmm_not_exportable,
    graph_memory,
    not_one_allocation,
    too_many_chunks,
    export_failed,
    no_resources,
    import_failed,
    gpu_not_visible,
    no_context,
    no_peer_access,
    no_channel,
    timed_out,
    corrupt_key,
    other_version,
};

FallbackReason fallback_reason_of(Status failed_import, bool is_gpu_unseen);

// For any thread; never throws.
class Fallbacks {
public:
    static constexpr uint64_t unknown_size = UINT64_MAX;

    // What carries the data instead. Only the first is worth a warning, since the proxy is fast.
    enum class Way : uint8_t { staging, proxy };

    explicit Fallbacks(bool strict) : strict_(strict) {}

    // Counts every fallback, and logs the first of each reason; in strict mode, all of them.
    void report(FallbackReason reason, uint64_t bytes, const char* detail = "",
                Way way = Way::staging) noexcept;

    // For memory that was mapped all the same. This and `no_channel` share one warning.
    void report_unreachable_owner() noexcept;

private:
    bool strict_;
    std::atomic<uint32_t> warned_{0}; // A bit for each reason.
    std::atomic<uint32_t> noted_{0};
};

} // namespace ipcx
