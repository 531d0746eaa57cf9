#include "uct/iface.h"

#include "uct/completion.h"
#include "uct/ep.h"
#include "uct/shared_memory.h"

namespace ipcx::uct {

Iface::Iface(Runtime& runtime, uct_worker_h worker, const uct_iface_params_t& params)
    : runtime_(runtime), worker_(worker),
      storage_(2 + ucx.uct_base_iface_t_class->size / sizeof(std::max_align_t)),
      queue_(runtime.contexts, runtime.progress_thread,
             {runtime.forced_engine, runtime.timeout, complete,
              [this](Status failure) { on_failed_transfer(failure); }})
{
    reinterpret_cast<Iface**>(handle())[-1] = this;
    if ((params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) != 0) {
        error_handler_ = params.err_handler;
    }
    if ((params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG) != 0) {
        error_handler_argument_ = params.err_handler_arg;
    }
    // No kernel can be waiting for a worker that does not exist yet.
    if (runtime.uses_kernel()) {
        runtime.contexts.load_into_all();
    }
    runtime.sharing.failed_peers.subscribe(this, [this] { notice_failure(); });
}

Iface::~Iface()
{
    while (!eps_.empty()) {
        delete *eps_.begin();
    }
    runtime_.sharing.failed_peers.unsubscribe(this);
    ucx.ucs_callbackq_remove_oneshot(
        &worker_->progress_q, this, [](const ucs_callbackq_elem_t*, void*) { return 1; }, nullptr);
}

void Iface::add(Ep& ep)
{
    runtime_.detector.note_peer();
    {
        const Lock lock(eps_mutex_);
        eps_.insert(&ep);
    }
    if (!has_just_connected_shared_memory()) {
        has_peer_by_network_ = true;
    }
    if (runtime_.sharing.failed_peers.contains(ep.peer())) {
        notice_failure();
    }
}

void Iface::remove(Ep& ep)
{
    const Lock lock(eps_mutex_);
    eps_.erase(&ep);
}

void Iface::notice_failure()
{
    if (error_handler_ != nullptr && !has_failures_.exchange(true)) {
        // UCP calls this iface's own progress only once a protocol has used it.
        ucx.ucs_callbackq_add_oneshot(&worker_->progress_q, this, progress_once, this);
        if (const EventFd* const event = made_event_) {
            event->signal();
        }
    }
}

ucs_status_t Iface::flush(uct_completion_t* completion)
{
    if (queue_.is_flushed()) {
        return to_ucs(std::exchange(unflushed_failure_, Status::ok));
    }
    // As in UCX's own transports, this flush is only for polling.
    return completion == nullptr ? UCS_INPROGRESS : UCS_ERR_UNSUPPORTED;
}

int Iface::event_descriptor()
{
    if (!event_) {
        made_event_ = &event_.emplace();
        // UCP arms this iface only once a protocol has used it, and the worker may sleep by then.
        queue_.arm(*event_);
    }
    return event_->descriptor();
}

ucs_status_t Iface::arm()
{
    event_descriptor();
    event_->clear();
    return queue_.arm(*event_) && !has_failures_ ? UCS_OK : UCS_ERR_BUSY;
}

unsigned Iface::progress_once(void* iface)
{
    return static_cast<Iface*>(iface)->progress();
}

void Iface::on_failed_transfer(Status failure)
{
    // Programs that outlive their peers go on flushing the worker.
    if (failure != Status::peer_gone) {
        unflushed_failure_ = failure;
    }
    notice_failure();
}

unsigned Iface::tell_eps() noexcept
{
    has_failures_ = false;
    unsigned told = 0;
    Lock lock(eps_mutex_);
    for (auto next = eps_.begin(); next != eps_.end();) {
        Ep* const ep = *next++;
        if (const Status failure = ep->take_failure(); failure != Status::ok) {
            lock.unlock();
            error_handler_(error_handler_argument_, ep, to_ucs(failure));
            ++told;
            lock.lock();
            next = eps_.begin(); // The handler may have destroyed any endpoint.
        }
    }
    return told;
}

} // namespace ipcx::uct
