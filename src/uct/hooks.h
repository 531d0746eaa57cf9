// UCM's reports of the program's GPU allocations and frees. Only speed and the prompt return of
// memory rest on them, never the bytes.
#pragma once

#include "copy/contexts.h"
#include "memory/sharing.h"
#include "uct/ucx.h"

namespace ipcx::uct {

class MemoryHooks {
public:
    MemoryHooks(memory::Sharing& sharing, copy::Contexts& contexts);
    MemoryHooks(const MemoryHooks&) = delete;
    MemoryHooks& operator=(const MemoryHooks&) = delete;
    ~MemoryHooks();

    // For a forked child, and once the process is exiting.
    void ignore() { ignored_ = true; }

private:
    static void on_event(ucm_event_type_t type, ucm_event_t* event, void* hooks);

    memory::Sharing& sharing_;
    copy::Contexts& contexts_;
    std::atomic<bool> ignored_{false};
    bool installed_;
};

} // namespace ipcx::uct
