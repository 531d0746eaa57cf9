// Looks at the driver, UCX, the plugin and Open MPI in turn, and tries the transfers.
#pragma once

#include "tools/info/findings.h"

#include <chrono>

namespace ipcx::info {

struct Options {
    // The prefix, library folder or libucp of the UCX to inspect. If this is empty, the UCX that
    // this environment's programs get is inspected.
    std::string ucx;
    std::array<uint32_t, 2> devices{};
    std::chrono::seconds timeout{};
};

// Throws std::invalid_argument for an option that does not fit this host.
Findings inspect(const Options& options);

ExitStatus judge(const Findings& findings);

} // namespace ipcx::info
