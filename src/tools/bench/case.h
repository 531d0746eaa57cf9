// One thing to measure, what to compare it with, and the figure that ipcx aims for.
#pragma once

#include "tools/bench/contender.h"
#include "tools/bench/workload.h"

#include <optional>

namespace ipcx::bench {

// The figure that ipcx aims for. The baseline is the rival's figure in the same Comparison.
struct Target {
    enum class Kind : uint8_t {
        none,
        ratio_at_least, // The baseline's time over ipcx's.
        cost_at_most,   // ipcx's time over the baseline's.
        extra_at_most,  // ipcx's value less the baseline's.
        value_at_most,
    };

    Kind kind = Kind::none;
    double limit = 0;
};

// What ipcx is compared with. Where a rival stands for several contenders, the fastest for the case
// is found by measuring.
// - `builtin` is UCX's own cuda_ipc transport, with get_zcopy on or off.
// - `staging` is UCX without cuda_ipc, which copies through host memory.
// - `best` is the faster of `builtin` and `staging`.
// - `ipcx` is ipcx in other processes, without the case's own `settings` and `isolation`.
// - `pipelined` is cuda_ipc with get_zcopy on, or `pipelined_contender`.
// - `same_settings` is cuda_ipc with only the settings that every contender gets: those of the
//   environment, and the case's `common_settings`.
enum class Rival : uint8_t { builtin, staging, best, ipcx, none, pipelined, same_settings };
inline constexpr std::array<std::string_view, 7> rival_names = {
    "built-in", "staging", "best", "ipcx", "none", "pipelined", "same-settings"};

enum class Measure : uint8_t {
    operations, // The time of the workload's operations.
    footprint,  // The memory that a worker takes.
    idleness,   // What a process that moves no GPU data pays.
};

struct Comparison {
    Rival rival;
    Target target{};
    std::optional<Workload> workload{}; // The rival's workload, if it differs from ipcx's.
    std::string label{};                // If set, the report shows this as the rival's name.
};

struct Case {
    Workload workload;
    // The rivals of two comparisons must not stand for the same contender.
    std::vector<Comparison> comparisons;
    // `settings` and `isolation` apply to ipcx alone, and not to its rivals.
    std::vector<std::string> settings{};
    Isolation isolation{};
    std::vector<std::string> common_settings{}; // For every contender.
    // The target for the seconds that the decoding loop (see Busy) loses for each GB transferred.
    Target loss_target{};
    Measure measure = Measure::operations;
    std::string suite{};

    std::string name() const;
};

} // namespace ipcx::bench
