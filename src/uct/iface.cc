#include "uct/iface.h"

#include "uct/completion.h"
#include "uct/ep.h"

#include <algorithm>

namespace ipcx::uct {

Iface::Iface(Runtime& runtime, uct_worker_h worker, const uct_iface_params_t& params)
    : runtime_(runtime), worker_(worker),
      storage_(2 + ucx.uct_base_iface_t_class->size / sizeof(std::max_align_t)),
      queue_(runtime.contexts, complete, runtime.timeout)
{
    reinterpret_cast<Iface**>(handle())[-1] = this;
    if ((params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) != 0) {
        error_handler_ = params.err_handler;
    }
    if ((params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG) != 0) {
        error_handler_argument_ = params.err_handler_arg;
    }
    // No kernel can be waiting for a worker that does not exist yet.
    runtime.contexts.load_into_all();
    runtime.sharing.deaths().subscribe(this, [this] { notice_failure(); });
}

Iface::~Iface()
{
    while (!eps_.empty()) {
        delete *eps_.begin();
    }
    runtime_.sharing.deaths().unsubscribe(this);
    ucx.ucs_callbackq_remove_oneshot(
        &worker_->progress_q, this, [](const ucs_callbackq_elem_t*, void*) { return 1; }, nullptr);
}

void Iface::add(Ep& ep)
{
    runtime_.detector.note_peer();
    eps_.insert(&ep);
    if (runtime_.sharing.deaths().contains(ep.peer())) {
        notice_failure();
    }
}

void Iface::notice_failure()
{
    if (error_handler_ != nullptr && !has_failures_.exchange(true)) {
        // UCP calls this iface's own progress only once a protocol has used it.
        ucx.ucs_callbackq_add_oneshot(&worker_->progress_q, this, progress_once, this);
        copy::Alarm::ring(alarm_token_);
    }
}

void Iface::fence()
{
    for (Ep* ep : eps_) {
        ep->fence();
    }
}

int Iface::event_descriptor()
{
    if (!alarm_) {
        alarm_token_ = alarm_.emplace().token();
    }
    return alarm_->descriptor();
}

ucs_status_t Iface::arm()
{
    event_descriptor();
    alarm_->silence();
    const Time until = queue_.prepare_sleep(copy::Alarm::ring, alarm_->token());
    if (until == Time::min() || has_failures_) {
        return UCS_ERR_BUSY;
    }
    alarm_->set(until);
    return UCS_OK;
}

unsigned Iface::progress_once(void* iface)
{
    return static_cast<Iface*>(iface)->progress();
}

unsigned Iface::tell_eps() noexcept
{
    has_failures_ = false;
    unsigned told = 0;
    // The handler may destroy any endpoint, so each search starts afresh.
    for (;; ++told) {
        const auto failed = std::ranges::find_if(eps_, [](Ep* ep) { return ep->take_failure(); });
        if (failed == eps_.end()) {
            return told;
        }
        error_handler_(error_handler_argument_, *failed, UCS_ERR_CONNECTION_RESET);
    }
}

} // namespace ipcx::uct
