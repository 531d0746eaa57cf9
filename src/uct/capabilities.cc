#include "uct/capabilities.h"

#include "copy/kernel_engine.h"
#include "cuda/device.h"
#include "uct/address.h"

#include <algorithm>

namespace ipcx::uct {
namespace {

constexpr size_t max_iov = 16; // UCP passes no more.

// Posting only appends to a queue. The latency leaves out the launch, as UCX's own figure for
// cuda_ipc does, and as a batch shares it; eager would pay for two launches.
constexpr double post_overhead = 0.2e-6;
constexpr double latency = 1e-6;

uct_ppn_bandwidth_t bandwidth()
{
    // UCP's packed addresses hold nothing larger.
    constexpr double highest = 4e12;
    const auto& devices = cuda::devices();
    const double slowest = std::ranges::min(devices, {}, &cuda::Device::copy_rate).copy_rate();
    return {.dedicated = std::min(slowest, highest), .shared = 0};
}

template <typename Limits>
void allow_any_zcopy(Limits& limits)
{
    limits.max_zcopy = SIZE_MAX;
    limits.opt_zcopy_align = 1;
    limits.align_mtu = 1;
    limits.max_iov = max_iov;
}

} // namespace

ucs_status_t iface_query(uct_iface_h iface, uct_iface_attr_t* attributes)
{
    ucx.uct_base_iface_query(iface, attributes);
    attributes->device_addr_len = device_address_size;
    attributes->iface_addr_len = iface_address_size;
    attributes->cap.flags = UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                            UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                            UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    // Nothing is ever received, but without that flag a worker that sleeps skips the transport.
    attributes->cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
    allow_any_zcopy(attributes->cap.put);
    allow_any_zcopy(attributes->cap.get);

    // The device is named like the built-in's, so the better score gets the one lane.
    attributes->overhead = post_overhead;
    attributes->latency = {latency, 0};
    attributes->bandwidth = bandwidth();
    attributes->priority = 1;
    if (ucx.release->minor >= 22) {
        attributes->ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
    }
    return UCS_OK;
}

ucs_status_t iface_query_v2(uct_iface_h iface, layout::IfaceAttrV2* attributes)
{
    using Attributes = layout::IfaceAttrV2;
    const ucs_status_t status = ucx.uct_iface_base_query_v2(iface, attributes);
    // 1.20 has this slot too, for another structure.
    if (status != UCS_OK || ucx.release->minor < 22) {
        return status;
    }
    if ((attributes->field_mask & Attributes::wants_cap_flags) != 0) {
        attributes->cap = Attributes::can_put_sgl_zcopy;
    }
    if ((attributes->field_mask & Attributes::wants_max_put_sgl_zcopy_count) != 0) {
        attributes->max_put_sgl_zcopy_count = copy::KernelEngine::max_moves;
    }
    return UCS_OK;
}

ucs_status_t iface_estimate_perf(uct_iface_h /*iface*/, layout::PerfAttr* attributes)
{
    using Attributes = layout::PerfAttr;
    const auto set = [&](uint64_t field, auto& member, auto value) {
        if ((attributes->field_mask & field) != 0) {
            member = value;
        }
    };
    set(Attributes::wants_send_pre_overhead, attributes->send_pre_overhead, post_overhead);
    set(Attributes::wants_send_post_overhead, attributes->send_post_overhead, 0.0);
    set(Attributes::wants_recv_overhead, attributes->recv_overhead, 0.0);
    set(Attributes::wants_bandwidth, attributes->bandwidth, bandwidth());
    set(Attributes::wants_path_bandwidth, attributes->path_bandwidth, bandwidth());
    set(Attributes::wants_latency, attributes->latency, ucs_linear_func_t{latency, 0});
    set(Attributes::wants_max_inflight_eps, attributes->max_inflight_eps, SIZE_MAX);
    set(Attributes::wants_flags, attributes->flags, uint64_t{0});
    return UCS_OK;
}

} // namespace ipcx::uct
