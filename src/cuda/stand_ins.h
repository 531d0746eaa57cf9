// The driver's entry points that ipcx has to see the program call, and that UCM does not report.
#pragma once

#include <vector>

namespace ipcx::cuda {

struct StandIn {
    const char* name;
    void* entry; // The driver's; null if it has none.
    void* replacement;
    void** original; // Whoever diverts the entry first stores here how to reach its code.
};

std::vector<StandIn> stand_ins();
std::vector<StandIn> stand_ins_for_stalls();

} // namespace ipcx::cuda
