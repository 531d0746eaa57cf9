#include "rkey/fallback.h"

#include "util/counters.h"
#include "util/log.h"

#include <cinttypes>
#include <cstdio>

namespace ipcx {
namespace {

constexpr uint64_t worth_a_warning = uint64_t{1} << 20;

struct Explanation {
    Counter counter;
    const char* reason;
    const char* cure;
    bool curable = true;
};

constexpr std::array explanations{
    // The first two are never reported.
    Explanation{Counter::fallbacks, "", ""},
    Explanation{Counter::fallbacks, "", ""},
    Explanation{Counter::fallbacks_managed, "it is managed memory, which CUDA cannot share",
                "Use cudaMalloc for buffers that are sent", false},
    Explanation{Counter::fallbacks_pool_not_exportable,
                "its memory pool is not IPC-enabled, or is another process's",
                "Allocate from a pool of the sender's own, created with handleTypes = "
                "cudaMemHandleTypePosixFileDescriptor; the default pool cannot be shared"},
    Explanation{
        Counter::fallbacks_vmm_not_exportable,
        "it lies in VMM chunks made without a handle type, or imported from another process",
        "Send it from the process that called cuMemCreate, with requestedHandleTypes = "
        "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"},
    Explanation{Counter::fallbacks_graph_memory, "a CUDA graph has allocated it",
                "Allocate it with cudaMalloc, outside the graph or its capture"},
    Explanation{Counter::fallbacks_not_one_allocation,
                "it is not one GPU allocation, nor VMM chunks without a gap",
                "Register each allocation by itself"},
    Explanation{Counter::fallbacks_too_many_chunks, "it covers more than 65536 VMM chunks",
                "Use larger chunks, or register the range in parts"},
    Explanation{Counter::fallbacks_export_failed,
                "the driver would not export it, as with __device__ variables and imported memory",
                "Send from memory that the sender has allocated with cudaMalloc", false},
    Explanation{Counter::fallbacks_no_resources, "a process ran out of host memory or descriptors",
                "See ulimit -n and -v"},
    Explanation{Counter::fallbacks_import_failed, "the driver would not import it",
                "For cudaMalloc memory the two processes need different pids, so in containers "
                "share the pid namespace or use VMM or a pool"},
    Explanation{Counter::fallbacks_import_failed,
                "the driver would not import it from a GPU that this process does not see",
                "Hide GPUs by CUDA_VISIBLE_DEVICES and not by a cgroup, as Slurm's --gpus-per-task "
                "and pods do; that helps "
                "where nvidia-smi topo -p2p r shows OK for the two"},
    Explanation{Counter::fallbacks_no_context,
                "this process had no CUDA context when it unpacked the key",
                "Select a device before unpacking keys"},
    Explanation{Counter::fallbacks_no_peer_access, "the two GPUs have no peer access",
                "Put the two processes on one GPU, or on two for which nvidia-smi topo -p2p r "
                "shows OK",
                false},
    Explanation{Counter::fallbacks_no_channel, "its owner's control channel cannot be reached",
                "Run both processes as one user and, across network namespaces, set "
                "UCX_CUDA_IPCX_DIR to a directory that they share"},
    Explanation{Counter::fallbacks_timed_out, "mapping it took too long",
                "If the peer is slow rather than stopped, raise UCX_CUDA_IPCX_TIMEOUT"},
    Explanation{Counter::fallbacks_corrupt_key, "its key is corrupt",
                "Check how the packed key reaches this process"},
    Explanation{Counter::fallbacks_other_version, "its key is of another version of ipcx",
                "Give every process the same version"},
};

static_assert(explanations.size() == static_cast<size_t>(FallbackReason::other_version) + 1);

} // namespace

FallbackReason fallback_reason_of(Status failed_import, bool is_gpu_unseen)
{
    switch (failed_import) {
    case Status::no_context:
        return FallbackReason::no_context;
    case Status::no_peer_access:
        return FallbackReason::no_peer_access;
    case Status::no_channel:
        return FallbackReason::no_channel;
    case Status::timed_out:
        return FallbackReason::timed_out;
    case Status::no_memory:
        return FallbackReason::no_resources;
    default:
        return is_gpu_unseen ? FallbackReason::gpu_not_visible : FallbackReason::import_failed;
    }
}

void Fallbacks::report(FallbackReason reason, uint64_t bytes, const char* detail, Way way) noexcept
{
    if (reason <= FallbackReason::chunks_not_listed) {
        return;
    }
    const auto index = static_cast<size_t>(reason);
    const Explanation& explanation = explanations[index];
    count(Counter::fallbacks);
    count(explanation.counter);

    const uint32_t bit = 1U << index;
    log::Level level = log::Level::error;
    if (!strict_) {
        const bool warns = way == Way::staging && explanation.curable && bytes >= worth_a_warning;
        if (((warns ? warned_ : noted_).fetch_or(bit) & bit) != 0) {
            return;
        }
        noted_ |= bit;
        level = warns ? log::Level::warn : log::Level::diag;
    }

    std::array<char, 40> size{};
    if (bytes != unknown_size) {
        (void)std::snprintf(size.data(), size.size(), " of %" PRIu64 " bytes", bytes);
    }
    constexpr std::array ways{"takes UCX's slower staging", "is copied by its owner"};
    const bool detailed = *detail != '\0';
    IPCX_LOG_AT(level, "a GPU buffer%s %s: %s%s%s%s. %s", size.data(),
                ways[static_cast<size_t>(way)], explanation.reason, detailed ? " (" : "", detail,
                detailed ? ")" : "", explanation.cure);
}

void Fallbacks::report_unreachable_owner() noexcept
{
    const auto index = static_cast<size_t>(FallbackReason::no_channel);
    const uint32_t bit = 1U << index;
    if ((warned_.fetch_or(bit) & bit) == 0) {
        IPCX_LOG(warn,
                 "a peer's control channel cannot be reached, so memory that it frees comes back "
                 "late, and its VMM and pool memory is staged. %s",
                 explanations[index].cure);
    }
}

} // namespace ipcx
