// The project's speed and memory targets.
#pragma once

#include "tools/bench/case.h"

#include <span>

namespace ipcx::bench {

struct Suite {
    std::string_view name;
    std::string_view summary;
    std::vector<Case> (*cases)();
};

// The first is the default.
std::span<const Suite> all_suites();

} // namespace ipcx::bench
