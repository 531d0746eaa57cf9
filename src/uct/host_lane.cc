#include "uct/host_lane.h"

#include <limits>

namespace ipcx::uct {

void HostLane::fill_in(uct_iface_attr_t& attributes)
{
    attributes.bandwidth = bandwidth_;
    kept_by_ucp_.note_query(attributes);
}

void HostLane::meet(uct_iface_h neighbour, ucs_sys_device_t device, bool is_cuda_copy)
{
    constexpr uint64_t zcopy = UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    uct_iface_attr_t theirs{};
    if (!kept_by_ucp_.is_found() || neighbour->ops.iface_query(neighbour, &theirs) != UCS_OK) {
        return;
    }
    const bool is_network = (theirs.cap.flags & UCT_IFACE_FLAG_INTER_NODE) != 0;
    if (is_cuda_copy) {
        gpu_ = device;
    } else if ((theirs.cap.flags & zcopy) != 0 && (is_network || device_ == Device::host) &&
               (theirs.cap.flags & UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE) != 0) {
        rivals_.push_back({theirs.bandwidth, device, is_network});
    }
    bandwidth_ = with_no_rival;
    for (const Rival& rival : rivals_) {
        take_share_of(rival);
    }
    kept_by_ucp_.correct_bandwidth(bandwidth_);
}

void HostLane::take_share_of(const Rival& rival)
{
    constexpr double share = 1.0 / 3;
    ucs_sys_dev_distance_t distance{0, std::numeric_limits<double>::max()};
    ucx.ucs_topo_get_distance(rival.device, gpu_, &distance);
    const uct_ppn_bandwidth_t part{std::min(rival.bandwidth.dedicated, distance.bandwidth) * share,
                                   std::min(rival.bandwidth.shared, distance.bandwidth) * share};
    if (part.dedicated + part.shared > bandwidth_.dedicated + bandwidth_.shared) {
        bandwidth_ = part;
        is_network_fastest_ = rival.is_network;
    }
}

} // namespace ipcx::uct
