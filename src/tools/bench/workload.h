// What the worker processes are asked to do. Plain data, since it crosses a socket.
#pragma once

#include "tools/bench/units.h"

#include <array>
#include <string>
#include <string_view>

namespace ipcx::bench {

enum class Pattern : uint8_t {
    stream,   // Keeps `window` operations outstanding; with a window of 1, each lands first.
    pingpong, // Tag messages back and forth.
    scatter,  // Posts `window` operations to shuffled places, then flushes.
    sgl,      // The same as one scatter-gather put.
    fresh,    // Allocates, sends and frees.
    halo,     // Exchanges edge rows with both neighbours, then runs a stencil kernel.
    free,     // Frees memory that was never shared.
    reclaim,  // Frees shared memory and waits until the device has it back.
    copy,     // One driver copy of `window` times `size` bytes, without UCX.
};
inline constexpr std::array<std::string_view, 9> pattern_names = {
    "stream", "pingpong", "scatter", "sgl", "fresh", "halo", "free", "reclaim", "copy"};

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
    shared_host, // Allocated by UCP, so that its transports have next to nothing to do.
};
inline constexpr std::array<std::string_view, 9> memory_names = {
    "device",      "vmm",     "chunked-vmm", "pool",       "default-pool",
    "private-vmm", "managed", "host",        "shared-host"};

// Which process runs kernels on every SM meanwhile.
enum class Busy : uint8_t { none, peer, sender };
inline constexpr std::array<std::string_view, 3> busy_names = {"none", "peer", "sender"};

inline constexpr uint32_t max_ranks = 16;
inline constexpr uint32_t max_threads = 16;

struct Workload {
    Pattern pattern = Pattern::stream;
    Operation operation = Operation::put;
    Memory memory = Memory::device;
    Busy busy = Busy::none;
    uint64_t size = 4 * kib;
    uint32_t window = 1;
    uint32_t source_offset = 0;
    uint32_t target_offset = 0;
    uint32_t ranks = 2;       // Of two, the first initiates; more form a ring in which all do.
    uint32_t threads = 1;     // Each has a UCP worker and buffers of its own.
    uint64_t working_set = 0; // A stream cycles through at least this many bytes.
    uint32_t compute_us = 0;  // CPU time between posting a lone transfer and waiting for it.
    uint32_t regions = 0;     // Other allocations that each rank keeps mapped from its neighbour.

    bool operator==(const Workload&) const = default;

    uint64_t slot_count() const;
    uint64_t operations_per_round() const;
    bool moves_data() const { return pattern != Pattern::free && pattern != Pattern::reclaim; }
    bool runs_kernels() const { return pattern == Pattern::halo || busy != Busy::none; }
};

template <typename Enum, size_t Count>
std::string name_of(Enum value, const std::array<std::string_view, Count>& names)
{
    return std::string(names.at(static_cast<size_t>(value)));
}

std::string describe(const Workload& workload);

// Throws std::invalid_argument for a combination that cannot run.
void validate(const Workload& workload);

// The same in a size that a simulated driver gets through quickly.
Workload shrink(Workload workload);

} // namespace ipcx::bench
