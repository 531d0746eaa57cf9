// Runs a test body in real processes. CUDA does not survive fork, so the GoogleTest process itself
// must never initialise it.
#pragma once

#include "gtest/support/rank.h"

#include <map>
#include <optional>

namespace ipcx::test {

// A variable with no value is unset.
using Environment = std::map<std::string, std::optional<std::string>>;

enum class Ending {
    quick,  // _exit after the body, which saves the driver's teardown.
    exit,   // exit after the body or from within it, so that static destructors run.
    killed, // A signal must end the rank before the body returns.
};

struct RankOptions {
    Environment environment{}; // Applied after the common one.
    Ending ending = Ending::quick;
};

struct RunOptions {
    Environment environment{};
    std::map<int, RankOptions> ranks{};
    std::chrono::seconds time_limit{60};
    // Each rank gets its own; where that is not permitted, the test is skipped.
    bool pid_namespaces = false;
    bool network_namespaces = false;
};

struct RunResult {
    std::vector<std::string> output; // Each rank's stdout and stderr.
    bool passed = false;             // No rank failed or skipped.
};

using RankBody = std::function<void(Rank&)>;

// The ranks' failures, skips and exceptions become the current test's. The ranks share a simcuda
// machine that nobody else uses.
RunResult run_ranks(int count, const RunOptions& options, const RankBody& body);

inline RunResult run_ranks(int count, const RankBody& body)
{
    return run_ranks(count, {}, body);
}

} // namespace ipcx::test
