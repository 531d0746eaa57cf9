#include "memory/cause.h"

#include "util/counters.h"
#include "util/log.h"

#include <cinttypes>
#include <cstdio>

namespace ipcx::memory {
namespace {

constexpr uint64_t worth_a_warning = uint64_t{1} << 20;

struct Explanation {
    const char* cause;
    const char* cure;
    bool curable = true;
};

constexpr std::array explanations{
    Explanation{"it is managed memory, which CUDA cannot share",
                "Use cudaMalloc for buffers that are sent", false},
    Explanation{"its memory pool is not IPC-enabled",
                "Allocate from a pool created with handleTypes = "
                "cudaMemHandleTypePosixFileDescriptor; the default pool cannot be shared"},
    Explanation{"it lies in VMM chunks made without a handle type",
                "Give cuMemCreate requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"},
    Explanation{"it is not one GPU allocation, nor VMM chunks without a gap",
                "Register each allocation by itself"},
    Explanation{"it covers more than 65536 VMM chunks",
                "Use larger chunks, or register the range in parts"},
    Explanation{"the driver would not export it",
                "Memory that its sender has imported cannot be passed on", false},
    Explanation{"the driver would not import it",
                "Let both processes see the GPU; for cudaMalloc memory they also need different "
                "pids, so in containers share the pid namespace or use VMM or a pool"},
    Explanation{"this process had no CUDA context when it unpacked the key",
                "Select a device before unpacking keys"},
    Explanation{"the two GPUs have no peer access", "See nvidia-smi topo -p2p r", false},
    Explanation{"its owner's control channel cannot be reached",
                "Run both processes as one user and, across network namespaces, set "
                "UCX_CUDA_IPCX_DIR to a directory that they share"},
    Explanation{"mapping it took too long",
                "If the peer is slow rather than stopped, raise UCX_CUDA_IPCX_TIMEOUT"},
    Explanation{"this process ran out of host memory or descriptors", "See ulimit -n and -v"},
    Explanation{"its key is corrupt", "Check how the packed key reaches this process"},
    Explanation{"its key is of another version of ipcx", "Give every process the same version"},
};

static_assert(explanations.size() == static_cast<size_t>(Cause::other_version) + 1);
static_assert(static_cast<size_t>(Counter::fallbacks_other_version) -
                  static_cast<size_t>(Counter::fallbacks_managed) ==
              static_cast<size_t>(Cause::other_version));

} // namespace

Cause cause_of(Status failed_import)
{
    switch (failed_import) {
    case Status::no_context:
        return Cause::no_context;
    case Status::no_peer_access:
        return Cause::no_peer_access;
    case Status::no_channel:
        return Cause::no_channel;
    case Status::timed_out:
        return Cause::timed_out;
    case Status::no_memory:
        return Cause::no_resources;
    default:
        return Cause::import_failed;
    }
}

void Fallbacks::report(Cause cause, uint64_t bytes, const char* detail) noexcept
{
    const auto index = static_cast<size_t>(cause);
    count(Counter::fallbacks);
    count(static_cast<Counter>(static_cast<size_t>(Counter::fallbacks_managed) + index));

    const Explanation& explanation = explanations[index];
    const uint32_t bit = 1U << index;
    log::Level level = log::Level::error;
    if (!strict_) {
        const bool warns = explanation.curable && bytes >= worth_a_warning;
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
    const bool detailed = *detail != '\0';
    IPCX_LOG_AT(level, "a GPU buffer%s takes UCX's slower staging: %s%s%s%s. %s", size.data(),
                explanation.cause, detailed ? " (" : "", detail, detailed ? ")" : "",
                explanation.cure);
}

void Fallbacks::report_unreachable_owner() noexcept
{
    const auto index = static_cast<size_t>(Cause::no_channel);
    const uint32_t bit = 1U << index;
    if ((warned_.fetch_or(bit) & bit) == 0) {
        IPCX_LOG(warn,
                 "a peer's control channel cannot be reached, so memory that it frees comes back "
                 "late, and its VMM and pool memory is staged. %s",
                 explanations[index].cure);
    }
}

} // namespace ipcx::memory
