// A worker process: this program again, in a contender's environment.
#pragma once

#include "tools/bench/contender.h"
#include "tools/bench/protocol.h"
#include "tools/common/child.h"

namespace ipcx::bench {

// The only argument of a worker process, which finds its socket on standard input.
inline constexpr std::string_view worker_argument = "--worker";

class Process : public Child {
public:
    explicit Process(const Contender& contender);
};

} // namespace ipcx::bench
