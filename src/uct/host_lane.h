// The bandwidth that a device for host memory claims when UCP selects lanes.
//
// UCP drops every lane for host memory that has less than a quarter of the fastest one's bandwidth.
// To be kept, and to push no other lane out, a device claims a third of what the fastest of the
// worker's other transports does. cma drops out in another pid namespace, and where an endpoint
// needs keys that can be invalidated. `host` drops out with it, and `host_net` looks only at
// networks.
#pragma once

#include "uct/device.h"
#include "uct/ucx.h"

namespace ipcx::uct {

// For the thread that creates the worker; constant after that.
class HostLane {
public:
    // `opened` is where UCT stores the iface's handle for its caller.
    HostLane(Device device, const uct_iface_h* opened) : device_(device), opened_(opened) {}

    // UCP asks before it opens the other transports, and keeps the answer next to the handle. So
    // the answer is corrected there.
    void fill_in(uct_iface_attr_t& attributes);
    void meet(uct_iface_h neighbour);

    // If a network is the fastest, the other device serves every endpoint.
    [[nodiscard]] bool is_needed() const
    {
        return device_ == Device::host_net || !is_network_fastest_;
    }

private:
    const Device device_;
    const uct_iface_h* const opened_;
    uct_iface_attr_t* kept_by_ucp_ = nullptr;
    uct_ppn_bandwidth_t bandwidth_{.dedicated = 1 << 20, .shared = 0}; // With no neighbour.
    bool is_network_fastest_ = false;
};

} // namespace ipcx::uct
