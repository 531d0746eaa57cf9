// One line of results.
#pragma once

#include "tools/bench/case.h"

namespace ipcx::bench {

enum class Unit : uint8_t { seconds, bytes };

enum class Verdict : uint8_t { ok, met, missed, skipped, error };
inline constexpr std::array<std::string_view, 5> verdict_names = {"ok", "met", "missed", "skipped",
                                                                  "error"};

struct Figure {
    double median = 0;
    double spread = 0; // The samples' range over their median.
};

Figure summarize(std::vector<double> samples);

struct Row {
    std::string suite;
    std::string name;
    Workload workload;
    std::string contender;
    Target target;
    Unit unit = Unit::seconds; // The figures' unit. A workload's time is that of one operation.
    bool is_loss = false;      // The seconds are what a decoding loop loses for each GB.
    std::optional<Figure> figure{};
    std::string baseline{};
    std::optional<Figure> baseline_figure{};
    std::optional<Verdict> mishap{}; // Is `skipped` or `error` if the measurement did not finish.
    std::string note{};              // Says why the mishap happened.

    std::optional<double> ratio() const;
    std::optional<double> gigabytes_per_second() const;
    Verdict verdict() const;
};

} // namespace ipcx::bench
