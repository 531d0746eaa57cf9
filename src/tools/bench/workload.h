// What the worker processes are asked to do. Plain data, since it crosses a socket.
#pragma once

#include "tools/bench/units.h"

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace ipcx::bench {

// `patterns_help` in options.cc says what one operation of each pattern is.
enum class Pattern : uint8_t {
    stream,
    pingpong,
    scatter,
    sgl,
    fresh,
    halo,
    free,
    reclaim,
    copy,
    fenced,
    answered,
    alltoall,
    tensors,
    release,
    growing,
    neighbours,
    batch
};
inline constexpr std::array<std::string_view, 17> pattern_names = {
    "stream",  "pingpong", "scatter", "sgl",        "fresh",    "halo",
    "free",    "reclaim",  "copy",    "fenced",     "answered", "alltoall",
    "tensors", "release",  "growing", "neighbours", "batch"};

enum class Operation : uint8_t { put, get, tag };
inline constexpr std::array<std::string_view, 3> operation_names = {"put", "get", "tag"};

enum class Memory : uint8_t {
    device,
    vmm,
    chunked_vmm,
    pool,
    default_pool,
    private_vmm,
    managed,
    host,
    // Host memory that UCP allocates. Its transports have next to nothing to do for such memory, so
    // a transfer shows the cost of UCP itself.
    shared_host,
    host_vmm, // Located on the host, and mapped for the device alone.
    pinned,
};
inline constexpr std::array<std::string_view, 11> memory_names = {
    "device",  "vmm",  "chunked-vmm", "pool",     "default-pool", "private-vmm",
    "managed", "host", "shared-host", "host-vmm", "pinned"};

inline bool is_host(Memory kind)
{
    return kind == Memory::host || kind == Memory::shared_host || kind == Memory::pinned;
}

// Which process runs kernels on every SM meanwhile. With `decode` the sender runs the decoding
// loop, whose kernels read a large matrix again and again as an inference engine's do. The time
// that this loop loses to the transfers is measured.
enum class Busy : uint8_t { none, peer, sender, decode };
inline constexpr std::array<std::string_view, 4> busy_names = {"none", "peer", "sender", "decode"};

// How a UCP worker gets its progress calls.
enum class Polling : uint8_t {
    spin,
    sleep,  // The thread sleeps on the worker's event descriptor whenever there is nothing to do.
    locked, // As `spin`, in UCS_THREAD_MODE_MULTI.
    thread, // As `locked`, and a rank that initiates transfers has a second spinning thread.
};
inline constexpr std::array<std::string_view, 4> polling_names = {"spin", "sleep", "locked",
                                                                  "thread"};

// What a process asks of UCP for its whole life. Each feature costs time, so cases that need
// different features run in different processes.
struct Features {
    bool shared_context = false;
    bool shared_worker = false;
    bool wakeup = false;
    bool error_handling = false;
    bool bound = false;

    bool operator==(const Features&) const = default;
};

// A block of a three-dimensional grid sends its neighbours 6 faces, 12 edges and 8 corners.
inline constexpr uint32_t face_count = 6;
inline constexpr uint32_t edge_count = 12;
inline constexpr uint32_t neighbour_count = 26;

inline constexpr uint32_t max_ranks = 32;
inline constexpr uint32_t max_threads = 16;

// The transfers that a case times. They run in rounds: in one round, each thread of an initiating
// rank makes `window` operations, or one round trip of a ping-pong. A lone transfer is an operation
// of Pattern::stream with a window of 1, which ends before the next one begins.
struct Workload {
    Pattern pattern = Pattern::stream;
    Operation operation = Operation::put;
    Memory memory = Memory::device;
    std::optional<Memory> target_memory{}; // If it is not of the source's kind.
    Memory answer_memory = Memory::host;
    Busy busy = Busy::none;
    Polling polling = Polling::spin;
    uint64_t size = 4 * kib;
    uint32_t window = 1;
    uint32_t source_offset = 0;
    uint32_t target_offset = 0;
    uint32_t ranks = 2;       // Of two ranks, rank 0 initiates. More form a ring, and all initiate.
    uint32_t threads = 1;     // Each has a UCP worker and buffers of its own.
    uint64_t working_set = 0; // A stream cycles through at least this many bytes.
    uint32_t compute_us = 0;  // CPU time between posting a lone transfer and waiting for it.
    uint32_t regions = 0;     // Other allocations that each rank keeps mapped from its neighbour.
    uint32_t kernel_us = 0;   // Before a lone transfer, a kernel on every SM runs and is awaited.
    uint32_t quiet_ms = 0;    // An untimed pause before each lone transfer.
    uint32_t endpoints = 1;   // Pattern::scatter takes this many endpoints to its peer in turn.
    bool first_use = false;   // Each sample is the first round of new processes.
    bool own_process = false; // Both buffers are in one process, as when NIXL offloads a cache.
    bool p99 = false; // The figure is the 99th percentile of lone transfers, not their mean.
    bool error_handling = false; // Endpoints handle a peer's failure, as UCXX's and NIXL's do.
    bool bound = false;          // Each process has one core, as mpirun gives it by default.

    bool operator==(const Workload&) const = default;

    uint64_t slot_count() const;
    uint64_t size_in_slot(uint64_t slot) const;
    uint64_t operations_per_round() const;
    Features features() const;
    Memory target_kind() const { return target_memory.value_or(memory); }
    bool uses(Memory kind) const { return memory == kind || target_kind() == kind; }
    bool initiates(uint32_t rank) const { return ranks > 2 || rank == 0; }
    bool moves_data() const { return pattern != Pattern::free && pattern != Pattern::reclaim; }
    bool runs_kernels() const
    {
        return pattern == Pattern::halo || busy != Busy::none || kernel_us != 0;
    }
};

template <typename Enum, size_t Count>
std::string name_of(Enum value, const std::array<std::string_view, Count>& names)
{
    return std::string(names.at(static_cast<size_t>(value)));
}

bool has_new_tensors(Pattern pattern);
bool needs_tag(Pattern pattern);

std::string describe(const Workload& workload);

// Throws std::invalid_argument for a combination that cannot run.
void validate(const Workload& workload);

// Scales the workload down to a size that a simulated driver gets through quickly.
Workload shrink(Workload workload);

} // namespace ipcx::bench
