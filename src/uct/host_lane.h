// The bandwidth that ipcx's two devices for host memory, `host` and `host_net`, report to UCP.
//
// UCP drops every lane for host memory that has less than a quarter of the fastest lane's
// bandwidth. To be kept, and to push no other lane out, a device reports a third of what the
// fastest of its rivals does. A rival is another transport of the worker that has a zero-copy put
// or get and handles peer failures.
//
// The fastest rival is usually cma. But cma drops out for a peer in another pid namespace, and
// where an endpoint needs keys that can be invalidated. `host` drops out with cma, and `host_net`,
// whose only rivals are networks, serves those endpoints.
#pragma once

#include "compat/ucx.h"
#include "interpose/ucp_records.h"
#include "uct/device.h"

namespace ipcx::uct {

// Works out the bandwidth of one iface. Only the thread that creates the worker changes a HostLane.
class HostLane {
public:
    // `opened` is where UCT stores the iface's handle for UCP. It is null for other users of UCT.
    HostLane(Device device, const uct_iface_h* opened) : device_(device), kept_by_ucp_(opened) {}

    // Writes the bandwidth into the answer to a query of the iface.
    void fill_in(uct_iface_attr_t& attributes);

    // Takes note of another transport's iface, which may be a rival. UCP has queried ipcx's iface
    // by then, so the call writes the new bandwidth into UCP's copy of the answer (see
    // interpose::KeptAttributes).
    void meet(uct_iface_h neighbour, ucs_sys_device_t device, bool is_cuda_copy);

    // False for `host` if a network is its fastest rival, since `host_net` then serves every
    // endpoint.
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

    // Raises the reported bandwidth to a third of the rival's, unless it is that high already. As
    // in UCP, the rival counts as no faster than the path between its device and the GPU.
    void take_share_of(const Rival& rival);

    const Device device_;
    interpose::KeptAttributes kept_by_ucp_;
    std::vector<Rival> rivals_;
    ucs_sys_device_t gpu_ = UCS_SYS_DEVICE_ID_UNKNOWN;
    static constexpr uct_ppn_bandwidth_t with_no_rival{.dedicated = 1 << 20, .shared = 0};
    uct_ppn_bandwidth_t bandwidth_ = with_no_rival;
    bool is_network_fastest_ = false;
};

} // namespace ipcx::uct
