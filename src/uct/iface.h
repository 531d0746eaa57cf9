// ipcx's UCT iface, of which a worker has one for each device.
#pragma once

#include "uct/host_lane.h"
#include "uct/worker.h"
#include "util/mutex.h"

#include <unordered_set>

namespace ipcx::uct {

class Ep;

// Decides which peers a device reaches, wakes a worker that sleeps, and tells UCX of endpoints that
// have failed. An Iface owns its event descriptor, and the endpoints that UCX has not destroyed.
// Only the worker's thread may use it, unless a member says otherwise.
class Iface {
public:
    // `opened` is where UCT will store this iface's uct_iface_h for the caller that is opening the
    // iface.
    Iface(Runtime& runtime, uct_worker_h worker, const uct_iface_params_t& params,
          const uct_iface_h* opened);
    Iface(const Iface&) = delete;
    Iface& operator=(const Iface&) = delete;
    ~Iface();

    // UCX's base iface, whose size only UCX knows, lies after a pointer to this object.
    static Iface& of(uct_iface_h iface) { return *reinterpret_cast<Iface**>(iface)[-1]; }
    [[nodiscard]] uct_iface_h handle() { return reinterpret_cast<uct_iface_h>(&storage_[1]); }

    Worker& worker() { return *worker_; }
    [[nodiscard]] Device device() const { return device_; }
    HostLane& host_lane() { return host_lane_; }
    Runtime& runtime() { return runtime_; }
    copy::OpQueue& queue() { return worker_->queue; }
    std::vector<copy::Iov>& scratch_parts() { return parts_; }

    // Returns null if the iface reaches `peer`, and otherwise the reason. Any thread may call this.
    [[nodiscard]] const char* why_unreachable(const layout::AddressParams& peer) const;

    // These two list and unlist an endpoint. UCX's async thread calls them too, since it makes an
    // endpoint when a peer connects.
    void add(Ep& ep);
    void remove(Ep& ep);

    // Whether UCP's own messages to some peer go by a network transport.
    [[nodiscard]] bool has_peer_by_network() const { return has_peer_by_network_; }

    // Has the worker's next progress call report the endpoints that have failed. Any thread may
    // call this.
    void notice_failure();

    unsigned progress() noexcept
    {
        const unsigned ended = queue().progress();
        return ended + (has_failures_.load(std::memory_order_relaxed) ? tell_eps() : 0);
    }

    ucs_status_t flush(uct_completion_t* completion);

    // To be called after each post. The first call arms the iface, because UCP does so only once a
    // protocol has used the iface, and the worker may be asleep by then.
    void note_post() noexcept
    {
        if (!std::exchange(has_posted_, true) && event_ && !queue().arm(*event_)) {
            event_->signal();
        }
    }

    int event_descriptor();
    ucs_status_t arm();

    // To be called when UCP stops using this iface, and so stops watching its descriptor. The queue
    // signals only the iface that was armed last, so a sleeping worker has to wake and arm again.
    void wake_worker_by_other_ifaces() const noexcept;

private:
    static unsigned progress_once(void* iface);
    unsigned tell_eps() noexcept;

    Runtime& runtime_;
    const std::shared_ptr<Worker> worker_;
    const Device device_;
    const bool is_by_ucp_;
    const bool has_rma_; // Whether the program may post puts and gets.
    HostLane host_lane_;
    uct_error_handler_t error_handler_ = nullptr;
    void* error_handler_argument_ = nullptr;
    std::vector<std::max_align_t> storage_;

    std::optional<EventFd> event_;
    std::atomic<const EventFd*> made_event_{nullptr}; // Other threads read `event_` through this.
    bool has_posted_ = false;

    std::vector<copy::Iov> parts_;
    // This lock is not held around the error handler, which takes UCP's locks.
    Mutex eps_mutex_{LockRank::endpoints};
    std::unordered_set<Ep*> eps_ IPCX_GUARDED_BY(eps_mutex_);
    std::atomic<bool> has_peer_by_network_{false};
    std::atomic<bool> has_failures_{false};
};

} // namespace ipcx::uct
