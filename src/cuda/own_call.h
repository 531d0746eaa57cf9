#pragma once

#include "util/process_wide.h"

namespace ipcx::cuda {

// Marks this thread's driver calls as ipcx's own, which the memory hooks pass over. So do the hooks
// of the module's other instances, whose locks must not be taken under this instance's.
class OwnCall {
public:
    OwnCall() noexcept { ++depth(); }
    OwnCall(const OwnCall&) = delete;
    OwnCall& operator=(const OwnCall&) = delete;
    ~OwnCall() { --depth(); }

    static bool is_active() { return depth() != 0; }

private:
    static unsigned& depth() { return process_wide().this_thread().own_calls; }
};

} // namespace ipcx::cuda
