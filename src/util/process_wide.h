// The little state that all instances of the module in one process share. A process has one
// instance for each UCX, and they all use one CUDA driver.
#pragma once

#include "util/mutex.h"

#include <atomic>

namespace ipcx {

// Instances may be of different releases. A change of this layout needs a new name for
// ipcx_process_wide_v1, the function that gives it to them.
struct ProcessWide {
    struct PerThread {
        unsigned own_calls = 0;  // How many OwnCall objects the thread has.
        unsigned fork_holds = 0; // How many instances hold `patching` for the thread's fork.
    };

    PerThread& (*this_thread)();

    // UCM makes an entry's page writable and then read-only again, so two patches must not overlap.
    Mutex patching{LockRank::patching};

    // The driver gives one pointer for all imports of a pool's allocation, and one free ends them
    // all. So only one instance imports pools, and this is an address within that instance.
    std::atomic<const void*> pool_importer{nullptr};
};

// This instance's own, until `share_process_wide` is called.
ProcessWide& process_wide();

// Before this instance does anything else.
void share_process_wide(ProcessWide& of_first_instance);

} // namespace ipcx
