#include "uct/iface.h"

#include "interpose/neighbours.h"
#include "uct/address.h"
#include "uct/ep.h"
#include "uct/transport.h"

namespace ipcx::uct {
namespace {

// UCT passes on whatever name its user gives, and the built-in accepts any name too.
Device device_named(std::string_view name)
{
    const auto* const found = std::ranges::find(device_names, name);
    return found == device_names.end() ? Device::cuda
                                       : static_cast<Device>(found - device_names.begin());
}

} // namespace

Iface::Iface(Runtime& runtime, uct_worker_h worker, const uct_iface_params_t& params,
             const uct_iface_h* opened)
    : runtime_(runtime), worker_(Worker::open(runtime, worker)),
      device_(device_named(params.mode.device.dev_name)), is_by_ucp_(interpose::is_by_ucp(params)),
      has_rma_(!is_by_ucp_ || (params.features & UCT_IFACE_FEATURE_FLUSH_REMOTE) != 0),
      host_lane_(device_, is_by_ucp_ ? opened : nullptr), storage_(1 + base_iface_length())
{
    reinterpret_cast<Iface**>(handle())[-1] = this;
    if ((params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) != 0) {
        error_handler_ = params.err_handler;
    }
    if ((params.field_mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG) != 0) {
        error_handler_argument_ = params.err_handler_arg;
    }
    worker_->ifaces.reserve(worker_->ifaces.size() + 1);
    runtime.dispatcher.failed_peers.subscribe(this, [this] { notice_failure(); });
    worker_->ifaces.push_back(this);
}

Iface::~Iface()
{
    std::erase(worker_->ifaces, this);
    while (!eps_.empty()) {
        delete *eps_.begin();
    }
    queue().disarm();
    runtime_.dispatcher.failed_peers.unsubscribe(this);
    ucx.ucs_callbackq_remove_oneshot(
        &worker_->handle->progress_q, this, [](const ucs_callbackq_elem_t*, void*) { return 1; },
        nullptr);
}

const char* Iface::why_unreachable(const layout::AddressParams& peer) const
{
    if (device_ == Device::mappings) {
        return "the device carries no data";
    }
    if (const char* const reason = why_foreign(device_, peer)) {
        return reason;
    }
    const bool is_own = identity_in(peer.iface_addr) == runtime_.dispatcher.channel.self();
    // Before 1.21, UCP would take any device of ipcx's for its own copies between host and GPU.
    if (is_own && is_by_ucp_ && (device_ == Device::cuda || ucx.release->minor < 21)) {
        return "the same process";
    }
    if (device_ == Device::cuda) {
        return nullptr;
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
    {
        const Lock lock(eps_mutex_);
        eps_.insert(&ep);
    }
    if (!is_for_host_memory(device_) && !interpose::has_just_connected_shared_memory()) {
        has_peer_by_network_ = true;
    }
    if (runtime_.dispatcher.failed_peers.contains(ep.peer())) {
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
        ucx.ucs_callbackq_add_oneshot(&worker_->handle->progress_q, this, progress_once, this);
        if (const EventFd* const event = made_event_) {
            event->signal();
        }
    }
}

ucs_status_t Iface::flush(uct_completion_t* completion)
{
    if (queue().is_flushed()) {
        return to_ucs(std::exchange(worker_->unflushed_failure, Status::ok));
    }
    // As in UCX's own transports, this flush is only for polling.
    return completion == nullptr ? UCS_INPROGRESS : UCS_ERR_UNSUPPORTED;
}

int Iface::event_descriptor()
{
    if (!event_) {
        made_event_ = &event_.emplace();
    }
    return event_->descriptor();
}

ucs_status_t Iface::arm()
{
    event_descriptor();
    event_->clear();
    return queue().arm(*event_) && !has_failures_ ? UCS_OK : UCS_ERR_BUSY;
}

void Iface::wake_worker_by_other_ifaces() const noexcept
{
    for (const Iface* const other : worker_->ifaces) {
        if (const EventFd* const event = other->made_event_; other != this && event != nullptr) {
            event->signal();
        }
    }
}

unsigned Iface::progress_once(void* iface)
{
    return static_cast<Iface*>(iface)->progress();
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
