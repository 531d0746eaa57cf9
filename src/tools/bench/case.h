// One thing to measure, what to compare it with, and the figure that ipcx aims for.
#pragma once

#include "tools/bench/contender.h"
#include "tools/bench/workload.h"

#include <optional>

namespace ipcx::bench {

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

// Where a rival has several settings, the fastest for the case is found by measuring.
// `same_settings` is the built-in with just the settings that ipcx has.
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
    std::optional<Workload> workload{}; // If the rival does something else than ipcx,
    std::string label{};                // and what the report calls that.
};

struct Case {
    Workload workload;
    std::vector<Comparison> comparisons; // No two may need the same contender.
    std::vector<std::string> settings{}; // For ipcx alone, as is the isolation.
    Isolation isolation{};
    std::vector<std::string> common_settings{}; // For every contender.
    Target loss_target{}; // For the seconds that a decoding loop loses for each GB.
    Measure measure = Measure::operations;
    std::string suite{};

    std::string name() const;
};

} // namespace ipcx::bench
