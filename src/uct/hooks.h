// How ipcx learns of the program's GPU allocations and frees.
//
// UCM diverts those calls. Its report of a free comes before the call and names neither the call
// nor its stream, so ipcx steps in between UCM and the driver instead.
#pragma once

#include "copy/contexts.h"
#include "copy/progress_thread.h"
#include "uct/sharing.h"
#include "uct/ucx.h"

namespace ipcx::uct {

// At most one exists. Its functions run on the program's threads, under UCM's read lock.
class MemoryHooks {
public:
    // `contexts` is null if the kernel is not to be loaded.
    MemoryHooks(ChannelDispatcher& dispatcher, copy::Contexts* contexts,
                copy::ProgressThread& queues, proxy::Servers& servers);
    MemoryHooks(const MemoryHooks&) = delete;
    MemoryHooks& operator=(const MemoryHooks&) = delete;
    ~MemoryHooks();

    // For a forked child, and once the process is exiting.
    static void ignore();

private:
    static void step_in();
    static void on_allocation(ucm_event_type_t type, ucm_event_t* event, void* hooks);
    template <typename Call>
    static int free(uint64_t address, std::optional<CUstream> stream, Call call) noexcept;
    template <typename Call>
    static int free_host(uint64_t address, Call call) noexcept;
    template <typename Call>
    static int allocate(uint64_t length, Call call) noexcept;
    template <typename Call>
    static int unmap(Span span, Call call) noexcept;
    template <typename Call>
    int around(Span freed, Call call) noexcept;

    ChannelDispatcher& dispatcher_;
    copy::Contexts* contexts_;
    copy::ProgressThread& queues_;
    proxy::Servers& servers_;
    bool installed_;
};

} // namespace ipcx::uct
