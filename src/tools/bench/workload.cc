#include "tools/bench/workload.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace ipcx::bench {
namespace {

std::string describe_pattern(const Workload& workload)
{
    const std::string operation = name_of(workload.operation, operation_names);
    const std::string size = format_size(workload.size);
    const std::string window = std::to_string(workload.window);
    switch (workload.pattern) {
    case Pattern::stream:
        return operation + " " + size + (workload.window == 1 ? ", lone" : ", window " + window);
    case Pattern::pingpong:
        return "ping-pong " + size;
    case Pattern::scatter:
        return operation + " " + size + ", " + window + " scattered";
    case Pattern::sgl:
        return "scatter-gather put, " + window + " of " + size;
    case Pattern::fresh:
        return (workload.operation == Operation::tag ? "allocate, send and free "
                                                     : "allocate, put and free ") +
               size;
    case Pattern::batch:
        return "driver's batch call, " + window + " scattered of " + size;
    case Pattern::halo:
        return "halo step, rows of " + size;
    case Pattern::free:
        return "free of unshared " + size;
    case Pattern::reclaim:
        return "return of freed " + size;
    case Pattern::copy:
        return "driver copy, " + window + " of " + size;
    case Pattern::fenced:
        return operation + " " + size + ", " + window + " fenced";
    case Pattern::answered:
        return "tag " + size + ", " + window + " and a " +
               name_of(workload.answer_memory, memory_names) + " answer";
    case Pattern::neighbours:
        return "faces of " + size + ", edges, corners and a " +
               name_of(workload.answer_memory, memory_names) + " answer";
    case Pattern::alltoall:
        return "all-to-all " + size;
    case Pattern::tensors:
        return window + " new tensors of " + size;
    case Pattern::release:
        return "free of " + window + " sent tensors of " + size;
    case Pattern::growing:
        return "a buffer that grows " + window + " times by " + size;
    }
    return {};
}

void require(bool condition, const std::string& message)
{
    if (!condition) {
        throw std::invalid_argument(message);
    }
}

void validate_memory(const Workload& workload, const std::string& subject)
{
    constexpr uint64_t max_bytes = 64 * gib;
    // Running out of managed memory can hang a GPU, where other kinds give an error.
    constexpr uint64_t max_managed_bytes = 64 * mib;

    const Pattern pattern = workload.pattern;
    require(workload.size > 0, "the size must be at least 1 byte");
    require(workload.slot_count() <=
                    max_bytes / round_up(std::min(workload.size, max_bytes), 512) &&
                workload.size <= max_bytes,
            "a buffer (size times window, or the working set) may take " + format_size(max_bytes));
    require(!workload.uses(Memory::managed) ||
                (workload.size * workload.slot_count() <= max_managed_bytes &&
                 pattern != Pattern::halo),
            "a managed buffer (size times window) may take " + format_size(max_managed_bytes) +
                ", and a halo exchange none");
    require(!is_host(workload.memory) || (pattern != Pattern::halo && pattern != Pattern::reclaim),
            subject + "needs GPU memory");
    require(!workload.uses(Memory::host_vmm) || pattern != Pattern::reclaim,
            subject + "needs GPU memory");
    require(!workload.target_memory || (workload.moves_data() && pattern != Pattern::halo),
            subject + "has no target memory");
    require(workload.answer_memory == Memory::host || pattern == Pattern::answered ||
                pattern == Pattern::neighbours,
            subject + "has no answer");
}

void validate_timing(const Workload& workload)
{
    const bool is_stream = workload.pattern == Pattern::stream;
    const bool is_lone = is_stream && workload.window == 1;
    require(workload.compute_us == 0 || is_lone,
            "computing between post and wait needs a stream with a window of 1");
    require(workload.quiet_ms == 0 || (is_lone && workload.ranks == 2 && !workload.p99),
            "a pause before each transfer needs a stream with a window of 1, 2 ranks and no "
            "percentile");
    require(workload.kernel_us == 0 || is_lone,
            "a kernel before each transfer needs a stream with a window of 1");
    require(
        !workload.p99 || (is_lone && workload.threads == 1 && !workload.first_use),
        "a percentile needs a stream with a window of 1, one thread, and more than a first use");
    require(!workload.first_use || workload.regions == 0,
            "mapping regions takes transfers, so no first use can follow");
    require(!workload.first_use || workload.busy != Busy::decode,
            "a first use is too short to show what decoding loses");
    require(!is_stream || is_lone ||
                (workload.polling != Polling::sleep && workload.polling != Polling::thread),
            "a stream with a window above 1 can neither sleep nor have a progress thread");
}

} // namespace

uint64_t Workload::slot_count() const
{
    if (pattern == Pattern::neighbours) {
        return neighbour_count;
    }
    return pattern == Pattern::alltoall ? ranks : std::max<uint64_t>(window, working_set / size);
}

uint64_t Workload::size_in_slot(uint64_t slot) const
{
    if (pattern != Pattern::neighbours || slot < face_count) {
        return size;
    }
    // A cube of 128 doubles a side has faces of 128 KiB and edges of 1 KiB.
    const auto edge = static_cast<uint64_t>(std::sqrt(size * sizeof(double)));
    return std::min(size, slot < face_count + edge_count ? edge : sizeof(double));
}

uint64_t Workload::operations_per_round() const
{
    return uint64_t{threads} * (pattern == Pattern::pingpong ? 2 : window);
}

Features Workload::features() const
{
    const bool shared_worker = polling == Polling::locked || polling == Polling::thread;
    return {threads > 1 || shared_worker, shared_worker, polling == Polling::sleep, error_handling,
            bound};
}

bool has_new_tensors(Pattern pattern)
{
    return pattern == Pattern::tensors || pattern == Pattern::release ||
           pattern == Pattern::growing;
}

bool needs_tag(Pattern pattern)
{
    return pattern == Pattern::pingpong || pattern == Pattern::fresh || pattern == Pattern::halo ||
           pattern == Pattern::answered || pattern == Pattern::neighbours ||
           pattern == Pattern::alltoall || has_new_tensors(pattern);
}

std::string describe(const Workload& workload)
{
    std::string text = describe_pattern(workload);
    const auto add_if = [&text](bool condition, const std::string& detail) {
        text += condition ? ", " + detail : "";
    };
    add_if(workload.memory != Memory::device, name_of(workload.memory, memory_names));
    add_if(workload.target_kind() != workload.memory,
           "into " + name_of(workload.target_kind(), memory_names));
    add_if(workload.source_offset != 0 || workload.target_offset != 0,
           "offsets " + std::to_string(workload.source_offset) + "/" +
               std::to_string(workload.target_offset));
    add_if(workload.ranks != 2, std::to_string(workload.ranks) + " ranks");
    add_if(workload.threads != 1, std::to_string(workload.threads) + " threads");
    add_if(workload.working_set != 0, "over " + format_size(workload.working_set));
    add_if(workload.compute_us != 0, std::to_string(workload.compute_us) + " us of CPU");
    add_if(workload.regions != 0, std::to_string(workload.regions) + " regions");
    add_if(workload.endpoints != 1, std::to_string(workload.endpoints) + " endpoints");
    add_if(workload.quiet_ms != 0, "after " + std::to_string(workload.quiet_ms) + " ms of quiet");
    add_if(workload.busy != Busy::none, workload.busy == Busy::decode
                                            ? "beside decoding"
                                            : name_of(workload.busy, busy_names) + " busy");
    add_if(workload.kernel_us != 0, "after a " + std::to_string(workload.kernel_us) + " us kernel");
    add_if(workload.polling == Polling::sleep, "sleeping");
    add_if(workload.polling == Polling::locked, "locked");
    add_if(workload.polling == Polling::thread, "progress thread");
    add_if(workload.own_process, "one process");
    add_if(workload.first_use, "first use");
    add_if(workload.p99, "p99");
    add_if(workload.error_handling, "error handling");
    add_if(workload.bound, "bound");
    return text;
}

void validate(const Workload& workload)
{
    const Pattern pattern = workload.pattern;
    const std::string subject = "the pattern '" + name_of(pattern, pattern_names) + "' ";
    const bool is_stream = pattern == Pattern::stream;
    const bool is_scatter = pattern == Pattern::scatter || pattern == Pattern::sgl ||
                            pattern == Pattern::fenced || pattern == Pattern::batch;
    const bool has_offsets = workload.source_offset != 0 || workload.target_offset != 0;

    validate_memory(workload, subject);
    validate_timing(workload);
    require((pattern != Pattern::sgl && pattern != Pattern::free) ||
                workload.operation == Operation::put,
            subject + "needs put");
    require(!is_scatter || workload.operation != Operation::tag, subject + "needs put or get");
    require(workload.operation == Operation::tag || !needs_tag(pattern) ||
                (pattern == Pattern::fresh && workload.operation == Operation::put),
            subject + "needs tag");
    require(pattern != Pattern::batch || workload.own_process, subject + "needs one process");
    require(workload.endpoints == 1 || (pattern == Pattern::scatter && !workload.own_process),
            "several endpoints need scattered blocks and two processes");
    require(workload.window == 1 || is_stream || is_scatter || pattern == Pattern::copy ||
                pattern == Pattern::answered || has_new_tensors(pattern),
            subject + "has no window");
    require(workload.ranks == 2 || is_stream || is_scatter || pattern == Pattern::halo ||
                pattern == Pattern::alltoall,
            subject + "needs 2 ranks");
    require(!has_offsets ||
                (workload.moves_data() && pattern != Pattern::halo && !has_new_tensors(pattern)),
            subject + "has no offsets");
    require(!workload.own_process ||
                ((is_stream || is_scatter) && workload.operation != Operation::tag &&
                 workload.ranks == 2 && workload.regions == 0),
            "one process can only put or get, with 2 ranks and no regions");
    require(is_stream || (workload.working_set == 0 && workload.regions == 0),
            subject + "has no working set and no regions");
    require(pattern != Pattern::halo || workload.size % sizeof(uint32_t) == 0,
            subject + "needs a size that is a multiple of 4");
    require(pattern != Pattern::reclaim || (workload.threads == 1 && workload.size >= 4 * mib),
            subject + "needs one thread and at least 4 MiB");
}

Workload shrink(Workload workload)
{
    constexpr uint64_t max_size = 8 * mib;
    workload.size = std::min(workload.size, max_size);
    workload.working_set = std::min(workload.working_set, max_size);
    workload.window = std::min(workload.window, 256U);
    workload.endpoints = std::min(workload.endpoints, 8U);
    workload.quiet_ms = std::min(workload.quiet_ms, 1U);
    workload.regions = std::min(workload.regions, 100U);
    if (has_new_tensors(workload.pattern)) {
        workload.window = std::min(workload.window, 4U);
    }
    if (workload.pattern == Pattern::alltoall) {
        workload.ranks = std::min(workload.ranks, 4U);
    }
    return workload;
}

} // namespace ipcx::bench
