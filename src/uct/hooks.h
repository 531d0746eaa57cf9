// UCM's reports of the program's GPU allocations and frees. The bytes rest on them only where the
// program frees a buffer before its transfer has ended.
#pragma once

#include "copy/contexts.h"
#include "copy/progress_thread.h"
#include "memory/sharing.h"
#include "uct/ucx.h"

namespace ipcx::uct {

class MemoryHooks {
public:
    // `contexts` is null if the kernel is not to be loaded.
    MemoryHooks(memory::Sharing& sharing, copy::Contexts* contexts, copy::ProgressThread& queues);
    MemoryHooks(const MemoryHooks&) = delete;
    MemoryHooks& operator=(const MemoryHooks&) = delete;
    ~MemoryHooks();

    // For a forked child, and once the process is exiting.
    void ignore() { ignored_ = true; }

private:
    static void on_event(ucm_event_type_t type, ucm_event_t* event, void* hooks);

    memory::Sharing& sharing_;
    copy::Contexts* contexts_;
    copy::ProgressThread& queues_;
    std::atomic<bool> ignored_{false};
    bool installed_;
};

} // namespace ipcx::uct
