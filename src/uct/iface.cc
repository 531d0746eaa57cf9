#include "uct/iface.h"

#include "uct/address.h"
#include "uct/completion.h"
#include "uct/ep.h"
#include "uct/neighbours.h"
#include "uct/selection.h"

namespace ipcx::uct {
namespace {

Mutex ifaces_mutex{LockRank::ifaces};

std::multimap<uct_worker_h, Iface*>& all_ifaces() IPCX_REQUIRES(ifaces_mutex)
{
    static auto& all = *new std::multimap<uct_worker_h, Iface*>; // Threads may outlive exit.
    return all;
}

// Users of UCT have always been able to give any name.
Device device_named(std::string_view name)
{
    const auto* const found = std::ranges::find(device_names, name);
    return found == device_names.end() ? Device::cuda
                                       : static_cast<Device>(found - device_names.begin());
}

} // namespace

Iface::Iface(Runtime& runtime, uct_worker_h worker, const uct_iface_params_t& params,
             const uct_iface_h* opened)
    : runtime_(runtime), worker_(worker), device_(device_named(params.mode.device.dev_name)),
      is_by_ucp_(is_by_ucp(params)),
      has_rma_(!is_by_ucp_ || (params.features & UCT_IFACE_FEATURE_FLUSH_REMOTE) != 0),
      host_lane_(device_, opened),
      storage_(2 + ucx.uct_base_iface_t_class->size / sizeof(std::max_align_t)),
      queue_(runtime.contexts, runtime.progress_thread,
             {runtime.forced_engine, runtime.timeout, complete,
              [this](Status failure) { on_failed_transfer(failure); },
              [&runtime] { return runtime.proxies.make(); }})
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
    std::multimap<uct_worker_h, Iface*> entry{{worker, this}};
    runtime.sharing.failed_peers.subscribe(this, [this] { notice_failure(); });
    const Lock lock(ifaces_mutex);
    all_ifaces().merge(entry);
}

Iface::~Iface()
{
    {
        const Lock lock(ifaces_mutex);
        const auto [first, end] = all_ifaces().equal_range(worker_);
        all_ifaces().erase(
            std::find_if(first, end, [&](const auto& each) { return each.second == this; }));
    }
    while (!eps_.empty()) {
        delete *eps_.begin();
    }
    runtime_.sharing.failed_peers.unsubscribe(this);
    ucx.ucs_callbackq_remove_oneshot(
        &worker_->progress_q, this, [](const ucs_callbackq_elem_t*, void*) { return 1; }, nullptr);
}

void Iface::for_each_of(uct_worker_h worker, const std::function<void(Iface&)>& visit)
{
    const Lock lock(ifaces_mutex);
    for (auto [each, end] = all_ifaces().equal_range(worker); each != end; ++each) {
        visit(*each->second);
    }
}

const char* Iface::why_unreachable(const layout::AddressParams& peer) const
{
    if (const char* const reason = why_foreign(device_, peer)) {
        return reason;
    }
    const bool is_own = identity_in(peer.iface_addr) == runtime_.sharing.channel.self();
    if (device_ == Device::cuda) {
        return is_own && is_by_ucp_ ? "the same process" : nullptr;
    }
    if (device_ == Device::process) {
        return is_own ? nullptr : "another process";
    }
    // Without the lane, messages from host memory are spared a key.
    if (!has_rma_) {
        return "the program uses no put or get";
    }
    return host_lane_.is_needed() ? nullptr : "another device serves";
}

void Iface::add(Ep& ep)
{
    if (device_ == Device::cuda) {
        runtime_.detector.note_peer();
    }
    {
        const Lock lock(eps_mutex_);
        eps_.insert(&ep);
    }
    if (!is_for_host_memory(device_) && !has_just_connected_shared_memory()) {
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
