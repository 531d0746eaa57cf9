// The state that all instances of ipcx in one process share. A process that has loaded several
// copies of UCX has one instance of the ipcx module for each, and all of them use one CUDA driver.
#pragma once

#include "util/mutex.h"

#include <atomic>

namespace ipcx {

// Coordinates the instances' use of the driver. The instances may be of different releases, so a
// change of this layout needs a new name for ipcx_process_wide_v1, the function through which they
// find the shared object.
struct ProcessWide {
    // The state of one thread, which all instances share.
    struct PerThread {
        // How many cuda::OwnCall objects exist on the thread.
        unsigned own_calls = 0;

        // How many instances hold `patching` because the thread is forking.
        unsigned fork_holds = 0;
    };

    // Returns the calling thread's PerThread.
    PerThread& (*this_thread)();

    // Held while an instance patches the driver's code. UCM makes the page of a function's entry
    // writable and then read-only again, so two patches must not overlap.
    Mutex patching{LockRank::patching};

    // Identifies the one instance that may import memory pools, by an address within that instance.
    // It is null until the first import. Only one instance may import, because the driver gives the
    // same pointer for all imports of a pool's allocation, and one free ends them all.
    std::atomic<const void*> pool_importer{nullptr};
};

// Returns the shared state. Until `share_process_wide` is called, that is this instance's own
// object.
ProcessWide& process_wide();

// Makes this instance use the state of the first instance. It must be called before this instance
// does anything else.
void share_process_wide(ProcessWide& of_first_instance);

} // namespace ipcx
