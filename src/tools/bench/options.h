// The command line.
#pragma once

#include "tools/bench/runner.h"

namespace ipcx::bench {

struct Options {
    std::vector<Case> cases;
    RunnerSettings runner;
    bool list = false;
    bool csv = false;
    std::string csv_path;
    bool require_targets = false;
};

// Empty after --help or --version. Throws std::invalid_argument for a bad command line.
std::optional<Options> parse_options(int count, const char* const* arguments);

} // namespace ipcx::bench
