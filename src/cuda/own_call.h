// Lets ipcx's memory hooks, which see each allocation and free of GPU memory (see
// interpose/memory_hooks.h), tell ipcx's own driver calls from the program's.
#pragma once

#include "util/process_wide.h"

namespace ipcx::cuda {

// Marks the calling thread's driver calls as ipcx's own while this object lives, so that the memory
// hooks ignore them. The hooks of the module's other instances (see util/process_wide.h) ignore
// them too, because those instances' locks must not be taken under this instance's locks.
class OwnCall {
public:
    OwnCall() noexcept { ++depth(); }
    OwnCall(const OwnCall&) = delete;
    OwnCall& operator=(const OwnCall&) = delete;
    ~OwnCall() { --depth(); }

    // Whether an OwnCall exists on the calling thread.
    static bool is_active() { return depth() != 0; }

private:
    static unsigned& depth() { return process_wide().this_thread().own_calls; }
};

} // namespace ipcx::cuda
