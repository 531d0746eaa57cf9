// Tells the user when this process cannot map a peer's GPU buffer, so that the buffer's data takes
// a slower way, and why. Such an event is called a "fallback". packed_rkey.h defines the other
// words that this file uses.
#pragma once

#include "util/status.h"

#include <atomic>
#include <cstdint>

namespace ipcx {

// Why a buffer is not mapped. The exporter finds the reasons up to `no_resources`, and a packed key
// carries only those. The importer finds the later ones, and can find `no_resources` too.
// fallback.cc has the text and the cure that the user reads for each.
enum class FallbackReason : uint8_t {
    // The buffer is host memory, which is never mapped. This reason is not reported.
    host_memory,
    // The key is a standing key (see packed_rkey.h) that names no chunks, so its importer asks the
    // owner for them later. This reason is not reported.
    chunks_not_listed,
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

// Returns the reason to report for an import that has failed with that status. `is_gpu_unseen` says
// that this process does not see the GPU that has the memory.
FallbackReason fallback_reason_of(Status failed_import, bool is_gpu_unseen);

// Counts fallbacks and logs them, without repeating a message for every buffer. Any thread may call
// the members, and they never throw.
class Fallbacks {
public:
    static constexpr uint64_t unknown_size = UINT64_MAX;

    // What carries the data in place of a mapping: UCX's own staging protocols, or the proxy, by
    // which the memory's owner makes the copy. Only staging is worth a warning, because the proxy
    // is fast.
    enum class Way : uint8_t { staging, proxy };

    explicit Fallbacks(bool strict) : strict_(strict) {}

    // Counts a fallback. For each reason, the call logs the first fallback, and also the first one
    // that is worth a warning: one that stages at least 1 MiB for a reason that the user can cure.
    // If the constructor's `strict` was true, as UCX_CUDA_IPCX_STRICT asks, the call logs every
    // fallback as an error.
    void report(FallbackReason reason, uint64_t bytes, const char* detail = "",
                Way way = Way::staging) noexcept;

    // Warns that an owner's control channel cannot be reached, although its memory has been mapped.
    // This warning and the one for FallbackReason::no_channel are given only once between them.
    void report_unreachable_owner() noexcept;

private:
    bool strict_;
    // One bit for each reason that has been logged as a warning.
    std::atomic<uint32_t> warned_{0};
    // One bit for each reason that has been logged at any level.
    std::atomic<uint32_t> noted_{0};
};

} // namespace ipcx
