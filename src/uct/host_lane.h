// The bandwidth that a device for host memory claims when UCP selects lanes.
//
// UCP drops every lane for host memory that has less than a quarter of the fastest one's bandwidth.
// To be kept, and to push no other lane out, a device claims a third of what the fastest of the
// worker's other transports does. cma drops out in another pid namespace, and where an endpoint
// needs keys that can be invalidated. `host` drops out with it, and `host_net` looks only at
// networks. UCP holds each transport to the bandwidth between its device and the GPU.
#pragma once

#include "uct/device.h"
#include "uct/ucx.h"

namespace ipcx::uct {

// For the thread that creates the worker; constant after that.
class HostLane {
public:
    // `opened` is where UCT stores the iface's handle for UCP, or null without that.
    HostLane(Device device, const uct_iface_h* opened) : device_(device), opened_(opened) {}

    // UCP asks before it opens the other transports, and keeps the answer next to the handle. So
    // the answer is corrected there.
    void fill_in(uct_iface_attr_t& attributes);
    void meet(uct_iface_h neighbour, ucs_sys_device_t device, bool is_cuda_copy);

    // If a network is the fastest, the other device serves every endpoint.
    [[nodiscard]] bool is_needed() const
    {
        return device_ == Device::host_net || !is_network_fastest_;
    }

private:
    struct Rival {
        uct_ppn_bandwidth_t bandwidth;
        ucs_sys_device_t device;
        bool is_network;
    };

    void claim_share_of(const Rival& rival);

    const Device device_;
    const uct_iface_h* const opened_;
    uct_iface_attr_t* kept_by_ucp_ = nullptr;
    std::vector<Rival> rivals_;
    ucs_sys_device_t gpu_ = UCS_SYS_DEVICE_ID_UNKNOWN;
    static constexpr uct_ppn_bandwidth_t with_no_rival{.dedicated = 1 << 20, .shared = 0};
    uct_ppn_bandwidth_t bandwidth_ = with_no_rival;
    bool is_network_fastest_ = false;
};

} // namespace ipcx::uct
