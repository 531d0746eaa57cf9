#include "uct/hooks.h"

#include "cuda/own_call.h"
#include "util/log.h"

#include <dlfcn.h>
#include <unwind.h>

namespace ipcx::uct {
namespace {

constexpr int events = UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE;
constexpr int priority = 1000; // As UCX's own caches.

struct Search {
    int frames_left = 16;
    bool asynchronous = false;
};

_Unwind_Reason_Code look_at_frame(_Unwind_Context* frame, void* argument)
{
    Search& search = *static_cast<Search*>(argument);
    Dl_info symbol{};
    if (dladdr(reinterpret_cast<void*>(_Unwind_GetIP(frame) - 1), &symbol) != 0 &&
        symbol.dli_sname != nullptr && std::string_view(symbol.dli_sname).starts_with("ucm_cu")) {
        search.asynchronous = std::string_view(symbol.dli_sname).ends_with("Async");
        return _URC_END_OF_STACK;
    }
    return --search.frames_left > 0 ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// cuMemFreeAsync takes cudaMalloc memory too, and must never block. The report does not say which
// call it is for, but UCM's wrapper of that call is a few frames up. Asked only before a wait.
bool call_may_block()
{
    Search search;
    _Unwind_Backtrace(look_at_frame, &search);
    return !search.asynchronous;
}

} // namespace

MemoryHooks::MemoryHooks(memory::Sharing& sharing, copy::Contexts* contexts,
                         copy::ProgressThread& queues)
    : sharing_(sharing), contexts_(contexts), queues_(queues),
      installed_(ucx.ucm_set_event_handler(events, priority, on_event, this) == UCS_OK)
{
    if (!installed_) {
        IPCX_LOG(diag, "UCX's memory hooks are off: peers keep freed memory until its address is "
                       "reused, and a context made after the worker gets only driver copies");
    }
}

MemoryHooks::~MemoryHooks()
{
    if (installed_) {
        ucx.ucm_unset_event_handler(events, on_event, this);
    }
}

void MemoryHooks::on_event(ucm_event_type_t type, ucm_event_t* event, void* hooks)
{
    auto& self = *static_cast<MemoryHooks*>(hooks);
    if (cuda::OwnCall::is_active() || self.ignored_.load(std::memory_order_relaxed)) {
        return;
    }
    if (type == UCM_EVENT_MEM_TYPE_ALLOC) {
        // Before a context has memory, none of its kernels can be waiting for a transfer.
        if (self.contexts_ != nullptr) {
            self.contexts_->load_into_current();
        }
    } else if (event->mem_type.mem_type != UCS_MEMORY_TYPE_HOST) {
        copy::free_count.fetch_add(1, std::memory_order_relaxed);
        const Span span{reinterpret_cast<uintptr_t>(event->mem_type.address), event->mem_type.size};
        self.queues_.before_free(span);
        self.sharing_.before_free(span, call_may_block);
    }
}

} // namespace ipcx::uct
