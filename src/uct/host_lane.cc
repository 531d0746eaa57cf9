#include "uct/host_lane.h"

namespace ipcx::uct {

void HostLane::fill_in(uct_iface_attr_t& attributes)
{
    attributes.bandwidth = bandwidth_;
    if (static_cast<const void*>(&attributes) == opened_ + 1) {
        kept_by_ucp_ = &attributes;
    }
}

void HostLane::meet(uct_iface_h neighbour)
{
    constexpr double share = 1.0 / 3;
    uct_iface_attr_t theirs{};
    if (kept_by_ucp_ == nullptr || neighbour->ops.iface_query(neighbour, &theirs) != UCS_OK ||
        (theirs.cap.flags & (UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY)) == 0 ||
        (theirs.cap.flags & UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE) == 0) {
        return;
    }
    const bool is_network = (theirs.cap.flags & UCT_IFACE_FLAG_INTER_NODE) != 0;
    const uct_ppn_bandwidth_t part{theirs.bandwidth.dedicated * share,
                                   theirs.bandwidth.shared * share};
    if ((is_network || device_ == Device::host) &&
        part.dedicated + part.shared > bandwidth_.dedicated + bandwidth_.shared) {
        kept_by_ucp_->bandwidth = bandwidth_ = part;
        is_network_fastest_ = is_network;
    }
}

} // namespace ipcx::uct
