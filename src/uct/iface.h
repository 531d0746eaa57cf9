// One worker's end of the transport: its queue, its wake-ups, and telling endpoints of dead peers.
#pragma once

#include "copy/alarm.h"
#include "copy/queue.h"
#include "uct/runtime.h"

#include <unordered_set>

namespace ipcx::uct {

class Ep;

class Iface {
public:
    Iface(Runtime& runtime, uct_worker_h worker, const uct_iface_params_t& params);
    Iface(const Iface&) = delete;
    Iface& operator=(const Iface&) = delete;
    ~Iface();

    // UCX's base iface, whose size only UCX knows, lies after a pointer to this object.
    static Iface& of(uct_iface_h iface) { return *reinterpret_cast<Iface**>(iface)[-1]; }
    [[nodiscard]] uct_iface_h handle() { return reinterpret_cast<uct_iface_h>(&storage_[1]); }

    Runtime& runtime() { return runtime_; }
    copy::Queue& queue() { return queue_; }
    std::vector<copy::Part>& scratch_parts() { return parts_; }

    void add(Ep& ep);
    void remove(Ep& ep) { eps_.erase(&ep); }

    // From any thread. The next progress of the worker tells the endpoints whose peer is gone.
    void notice_failure();

    unsigned progress() noexcept
    {
        return queue_.progress() + (has_failures_.load(std::memory_order_relaxed) ? tell_eps() : 0);
    }

    void fence();

    int event_descriptor();
    ucs_status_t arm();

private:
    static unsigned progress_once(void* iface);
    unsigned tell_eps() noexcept;

    Runtime& runtime_;
    uct_worker_h worker_;
    uct_error_handler_t error_handler_ = nullptr;
    void* error_handler_argument_ = nullptr;
    std::vector<std::max_align_t> storage_;

    copy::Queue queue_;
    std::vector<copy::Part> parts_;
    std::unordered_set<Ep*> eps_;
    std::optional<copy::Alarm> alarm_;
    std::atomic<void*> alarm_token_{nullptr};
    std::atomic<bool> has_failures_{false};
};

} // namespace ipcx::uct
