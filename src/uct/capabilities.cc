#include "uct/capabilities.h"

#include "copy/batch.h"
#include "cuda/device.h"
#include "interpose/builtin.h"
#include "interpose/neighbours.h"
#include "uct/address.h"
#include "uct/iface.h"
#include "uct/settings.h"

#include <algorithm>

namespace ipcx::uct {
namespace {

using interpose::BuiltinEstimate;

constexpr size_t max_iov = 16; // UCP passes no more.

// For winning the lane. The latency leaves out the launch, as UCX's own figure for cuda_ipc does.
constexpr double post_overhead = 0.2e-6;
constexpr double latency = 1e-6;

// UCP's packed addresses hold nothing larger.
constexpr double highest = 4e12;

// Above UCX's 10,000 MB/s for cuda_copy, so that UCP puts a message from host or managed memory
// straight into a GPU buffer. Below its 11,145 MB/s for cma, or it would send a message into host
// memory through GPU fragments.
constexpr uct_ppn_bandwidth_t from_host_bandwidth{.dedicated = 10300.0 * (1 << 20), .shared = 0};

uct_ppn_bandwidth_t bandwidth()
{
    const auto& devices = cuda::devices();
    const double slowest = std::ranges::min(devices, {}, &cuda::Device::copy_rate).copy_rate();
    return {.dedicated = std::min(slowest, highest), .shared = 0};
}

// What the built-in tells UCP, or if there is no built-in, what UCX 1.22's would tell it.
BuiltinEstimate estimate_of_builtin(Iface& iface)
{
    if (std::optional<BuiltinEstimate> known = interpose::builtin_estimate(iface.worker().handle)) {
        // Where both transports have a lane, UCX 1.23 settles a tie in bandwidth by their PCI
        // addresses, and aborts because ipcx has none. A higher figure would end eager sooner.
        const double share = ucx.release->minor >= 23 ? 0.9999 : 1;
        known->perf.bandwidth.dedicated *= share;
        known->perf.bandwidth.shared *= share;
        return *known;
    }
    BuiltinEstimate assumed;
    assumed.perf.send_pre_overhead = 4e-6;
    assumed.perf.latency.c = 1.8e-6;
    assumed.perf.bandwidth = bandwidth();
    if (const std::optional<cuda::Link> link =
            cuda::host_has_several_gpus() ? cuda::link_between(0) : std::nullopt) {
        assumed.perf.bandwidth.dedicated = link->bytes_per_second;
    }
    return assumed;
}

void prohibit(layout::PerfAttr& cost)
{
    cost.send_pre_overhead += 1e-3;
    cost.bandwidth = {.dedicated = 1e9, .shared = 0};
}

// A program that sends before it receives works only while its sends are eager. So UCP is told what
// the built-in would tell it, and leaves eager no sooner.
//
// A message into GPU memory takes the built-in's direction: the receiver gets it where the built-in
// has get, and otherwise the sender puts it. Both transports thus use the same process's GPU, and
// a blocking driver call in the other process delays neither.
//
// A message into host memory cannot be put, so it is got even where the built-in has no get. The
// built-in's rendezvous then costs one more message, and the get has to cost as much. By shared
// memory, less than 0.2 us leaves eager too soon, and more than 0.4 us has short messages staged.
// The same holds for the memory of an exportable pool, which the built-in leaves to UCX's staging.
layout::PerfAttr estimate_for_peer(Iface& iface, bool is_get, bool is_local_on_gpu)
{
    constexpr double one_more_message = 0.3e-6;
    // The highest overhead at which UCP still prefers a put in a window to staging through the
    // host.
    constexpr double batched_put_overhead = 1.5e-6;

    BuiltinEstimate builtin = estimate_of_builtin(iface);
    layout::PerfAttr& cost = builtin.perf;
    const bool puts = !builtin.has_get && is_local_on_gpu;
    // UCP would offer GPU fragments to a peer whose key has just failed, who cannot reach them
    // either, and then sends 8 KB at a time.
    if (is_get ? puts : importer::was_last_key_out_of_reach()) {
        prohibit(cost);
    } else if (!is_get && !is_local_on_gpu) {
        cost.bandwidth = from_host_bandwidth;
        // A short message arrives sooner if its receiver fetches it from host memory. So the put
        // costs one more copy, like the built-in's, which goes through a fragment.
        cost.latency.c += cost.send_pre_overhead + cost.latency.c;
    } else if (puts) {
        // UCP prices a send that passes MULTI_SEND without the latency, and any other send with it.
        // Such sends share a launch, so the launch counts as latency, and the sum stays the same.
        const double launch = std::max(cost.send_pre_overhead - batched_put_overhead, 0.0);
        cost.send_pre_overhead -= launch;
        cost.latency.c += launch;
    } else {
        cost.latency.c += one_more_message;
    }
    return cost;
}

// The built-in cannot copy managed memory. So over a network, UCP sends such memory eagerly up to a
// far greater length than other GPU memory: 274 KB by loopback, and up to 3.8 MB by a faster link.
// UCP expects the longest of those sends to take a little less than this many seconds. A transfer
// with this overhead therefore replaces none of them.
constexpr double time_of_longest_eager_send = 30e-3;

// UCX classes the default pool's memory as managed. A peer's managed memory goes by proxy, which
// takes two copies. So where the other buffer can be mapped, the process that has the managed
// memory makes the copy, whichever sends.
//
// Through shared memory, UCX stages a managed message with copy engines alone. On a shared GPU the
// proxy waits for two time slices, and is faster only from some MiB on. Where UCP's messages go by
// a network, as they do with error handling, UCX's staging is slower at any size.
layout::PerfAttr estimate_with_managed(Iface& iface, bool is_get, ucs_memory_type_t local,
                                       ucs_memory_type_t remote)
{
    constexpr double proxy_overhead_beside_shared_memory = 600e-6;
    const bool is_by_network = iface.has_peer_by_network();
    const double to_stay_eager =
        is_by_network && prices_decide_eager_limit() ? time_of_longest_eager_send : 0;
    if (remote != UCS_MEMORY_TYPE_CUDA_MANAGED) {
        // Priced as host memory, it draws no message through GPU fragments.
        layout::PerfAttr cost = estimate_for_peer(iface, is_get, false);
        if (is_by_network && !is_get && remote == UCS_MEMORY_TYPE_CUDA &&
            !importer::was_last_key_out_of_reach()) {
            cost = estimate_of_builtin(iface).perf;
            cost.send_pre_overhead += to_stay_eager;
        }
        return cost;
    }
    layout::PerfAttr cost = estimate_for_peer(iface, is_get, local != UCS_MEMORY_TYPE_HOST);
    if (local == UCS_MEMORY_TYPE_CUDA) {
        prohibit(cost);
    } else {
        cost.send_pre_overhead += is_by_network ? cost.send_pre_overhead + cost.latency.c
                                                : proxy_overhead_beside_shared_memory;
    }
    cost.send_pre_overhead += to_stay_eager;
    return cost;
}

// With cuda_copy's overheads. On an endpoint to the same worker it has to win both put and get from
// cuda_copy, or the two would lose their order.
layout::PerfAttr estimate_within_process(Iface& iface, bool is_put_from_host)
{
    constexpr double lead = 1.03;
    const double from_host =
        std::max(from_host_bandwidth.dedicated, lead * iface.worker().cuda_copy_from_host);
    layout::PerfAttr cost{};
    cost.send_pre_overhead = 4e-6;
    cost.latency.c = 1.8e-6;
    cost.bandwidth = {is_put_from_host ? from_host : highest, 0};
    return cost;
}

// Put and get that the program posts come here at any price, because UCP emulates them only as a
// last resort. So a price decides only about messages.
layout::PerfAttr estimate(Iface& iface, bool is_get, ucs_memory_type_t local,
                          ucs_memory_type_t remote)
{
    const bool is_local_on_gpu = local != UCS_MEMORY_TYPE_HOST;
    // Against a network, any use of host memory here would win, and UCP would send messages from
    // host to host through GPU fragments. Within a process it would also leave eager far sooner.
    const bool is_put_from_host = !is_get && !is_local_on_gpu;
    const bool is_by_network =
        iface.has_peer_by_network() || (!is_get && !interpose::has_priced_shared_memory());
    if (is_for_host_memory(iface.device()) ||
        (is_by_network && (is_put_from_host || iface.device() == Device::process))) {
        layout::PerfAttr never{};
        never.latency.c = 1;
        never.bandwidth = {.dedicated = 1e3, .shared = 0};
        return never;
    }
    if (iface.device() == Device::process) {
        return estimate_within_process(iface, is_put_from_host);
    }
    return local == UCS_MEMORY_TYPE_CUDA_MANAGED || remote == UCS_MEMORY_TYPE_CUDA_MANAGED
               ? estimate_with_managed(iface, is_get, local, remote)
               : estimate_for_peer(iface, is_get, is_local_on_gpu);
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

ucs_status_t query_without_capabilities(uct_iface_h iface, uct_iface_attr_t* attributes)
{
    ucx.uct_base_iface_query(iface, attributes);
    attributes->max_num_eps = SIZE_MAX; // An endpoint costs nothing, whatever MAX_NUM_EPS says.
    if (ucx.release->minor >= 22) {
        attributes->ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
    }
    return UCS_OK;
}

ucs_status_t iface_query(uct_iface_h iface, uct_iface_attr_t* attributes)
{
    query_without_capabilities(iface, attributes);
    if (Iface::of(iface).device() == Device::mappings) {
        return UCS_OK;
    }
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

    // The device is named like the built-in's, so the better score gets the one lane. Where UCP
    // takes a lane for each transport (UCX_CONNECT_ALL_TO_ALL), it drops those with less than a
    // quarter of the highest bandwidth, and so the built-in's.
    attributes->overhead = post_overhead;
    attributes->latency = {latency, 0};
    attributes->bandwidth = {.dedicated = highest, .shared = 0};
    attributes->priority = 1;
    if (Iface& own = Iface::of(iface); is_for_host_memory(own.device())) {
        own.host_lane().fill_in(*attributes);
    }
    return UCS_OK;
}

ucs_status_t iface_query_v2(uct_iface_h iface, layout::IfaceAttrV2* attributes)
{
    using Attributes = layout::IfaceAttrV2;
    const ucs_status_t status = ucx.uct_iface_base_query_v2(iface, attributes);
    const bool gets = ucx.release->has_iface_op("ep_get_sgl_zcopy");
    const uint64_t cap = Attributes::can_put_sgl_zcopy | (gets ? Attributes::can_get_sgl_zcopy : 0);
    const Names names = ucx.release->iface_attributes;
    for (size_t index = 0; status == UCS_OK && index < names.size(); ++index) {
        if ((attributes->field_mask >> index & 1U) != 0) {
            attributes->values[index] =
                names[index] == std::string_view("cap") ? cap : copy::max_batch_ops;
        }
    }
    return status;
}

ucs_status_t iface_estimate_perf(uct_iface_h iface, layout::PerfAttr* attributes)
{
    using Attributes = layout::PerfAttr;
    const auto has = [&](uint64_t field) { return (attributes->field_mask & field) != 0; };
    const auto set = [&](uint64_t field, auto& member, auto value) {
        if (has(field)) {
            member = value;
        }
    };
    // By this answer UCP keeps host-to-host traffic off the lane.
    if (has(Attributes::has_local_memory_type) && has(Attributes::has_remote_memory_type) &&
        attributes->local_memory_type == UCS_MEMORY_TYPE_HOST &&
        attributes->remote_memory_type == UCS_MEMORY_TYPE_HOST) {
        return UCS_ERR_UNSUPPORTED;
    }
    return guarded("cannot estimate a transfer's cost", [&] {
        Iface& own = Iface::of(iface);
        const bool is_get =
            has(Attributes::has_operation) && attributes->operation == Attributes::get_zcopy;
        const Attributes cost =
            estimate(own, is_get,
                     has(Attributes::has_local_memory_type) ? attributes->local_memory_type
                                                            : UCS_MEMORY_TYPE_CUDA,
                     has(Attributes::has_remote_memory_type) ? attributes->remote_memory_type
                                                             : UCS_MEMORY_TYPE_CUDA);
        set(Attributes::wants_send_pre_overhead, attributes->send_pre_overhead,
            cost.send_pre_overhead);
        set(Attributes::wants_send_post_overhead, attributes->send_post_overhead,
            cost.send_post_overhead);
        set(Attributes::wants_recv_overhead, attributes->recv_overhead, cost.recv_overhead);
        set(Attributes::wants_bandwidth, attributes->bandwidth, cost.bandwidth);
        set(Attributes::wants_path_bandwidth, attributes->path_bandwidth, cost.bandwidth);
        set(Attributes::wants_latency, attributes->latency, cost.latency);
        set(Attributes::wants_max_inflight_eps, attributes->max_inflight_eps, SIZE_MAX);
        set(Attributes::wants_flags, attributes->flags, uint64_t{0});
        return UCS_OK;
    });
}

} // namespace ipcx::uct
