#include "uct/probe.h"

#include "uct/capabilities.h"
#include "uct/md.h"
#include "uct/transport.h"

#include <memory>

namespace ipcx::uct {
namespace {

void close_probe_md(uct_md_h md)
{
    note_closing(OfferingMd::of(md).offer);
    delete &OfferingMd::of(md);
}

ucs_status_t query_probe_md(uct_md_h /*md*/, layout::MdAttr* attributes)
{
    attributes->reg_alignment = 1;
    return UCS_OK;
}

template <Offer Probe>
ucs_status_t query_probe_device(uct_md_h md, layout::DeviceResource** devices, unsigned* count)
{
    return OfferingMd::of(md).offer == Probe ? list_devices(Device::cuda, 1, devices, count)
                                             : UCS_ERR_NO_DEVICE;
}

uct_iface_ops_t probe_ops()
{
    uct_iface_ops_t ops{};
    // UCT insists on these, though an iface without capabilities never has an endpoint.
    ops.ep_flush = [](uct_ep_h, unsigned, uct_completion_t*) { return UCS_OK; };
    ops.ep_fence = [](uct_ep_h, unsigned) { return UCS_OK; };
    ops.ep_destroy = [](uct_ep_h) {};
    ops.iface_flush = [](uct_iface_h, unsigned, uct_completion_t*) { return UCS_OK; };
    ops.iface_fence = [](uct_iface_h, unsigned) { return UCS_OK; };
    ops.iface_progress_enable = ops.iface_progress_disable = [](uct_iface_h, unsigned) {};
    ops.iface_progress = [](uct_iface_h) { return 0U; };
    ops.iface_get_device_address = [](uct_iface_h, uct_device_addr_t*) { return UCS_OK; };
    ops.iface_is_reachable = [](uct_iface_h, const uct_device_addr_t*, const uct_iface_addr_t*) {
        return 0;
    };
    ops.iface_query = query_without_capabilities;
    ops.iface_close = [](uct_iface_h iface) {
        ucx.ucs_class_call_cleanup_chain(ucx.uct_base_iface_t_class, iface, -1);
        delete[] reinterpret_cast<std::max_align_t*>(iface);
    };
    return ops;
}

ucs_status_t open_probe_iface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                              const uct_iface_config_t* config, uct_iface_h* opened)
{
    static const OpsTable internal_ops(
        ucx.release->iface_ops,
        {{"iface_query_v2", ucx.uct_iface_base_query_v2},
         {"iface_is_reachable_v2", +[](uct_iface_h, const void*) { return 0; }}});
    return guarded("cannot open the transport", [&] {
        // NOLINTNEXTLINE(modernize-avoid-c-arrays): UCT gives the size at run time.
        auto storage = std::make_unique<std::max_align_t[]>(base_iface_length());
        const ucs_status_t status =
            init_base_iface(reinterpret_cast<uct_iface_h>(storage.get()), probe_ops(), internal_ops,
                            md, worker, *params, config);
        if (status == UCS_OK) {
            *opened = reinterpret_cast<uct_iface_h>(storage.release());
        }
        return status;
    });
}

} // namespace

uct_md_h open_probe_md(layout::Component& component, Offer offer)
{
    static const OpsTable ops(ucx.release->md_ops,
                              {{"close", close_probe_md}, {"query", query_probe_md}});
    layout::Md* const md = new OfferingMd{{ops.slots(), &component}, offer};
    return reinterpret_cast<uct_md_h>(md);
}

layout::Transport make_probe_transport(Offer probe)
{
    const bool is_for_copy = probe == Offer::copy_probe;
    layout::Transport transport = make_transport(is_for_copy ? "cuda_copy" : "ipcx_none");
    transport.query_devices =
        is_for_copy ? query_probe_device<Offer::copy_probe> : query_probe_device<Offer::probe>;
    transport.iface_open = open_probe_iface;
    return transport;
}

} // namespace ipcx::uct
