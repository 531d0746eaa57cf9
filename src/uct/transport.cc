#include "uct/transport.h"

#include "interpose/memory_hooks.h"
#include "interpose/neighbours.h"
#include "uct/address.h"
#include "uct/capabilities.h"
#include "uct/ep.h"
#include "uct/md.h"
#include "uct/settings.h"

#include <cstdio>

namespace ipcx::uct {
namespace {

template <copy::Direction Direction>
ucs_status_t ep_zcopy(uct_ep_h ep, const uct_iov_t* iov, size_t count, uint64_t remote,
                      uct_rkey_t key, uct_completion_t* completion)
{
    return Ep::of(ep).transfer(Direction, {iov, count}, remote, key, completion);
}

template <copy::Direction Direction>
ucs_status_t ep_sgl_zcopy(uct_ep_h ep, void* const* buffers, const size_t* lengths,
                          const uct_mem_h* /*memhs*/, const uint64_t* remotes,
                          const uct_rkey_t* keys, const size_t* counts, const size_t* strides,
                          size_t count, uct_completion_t* completion)
{
    if (counts != nullptr || strides != nullptr) {
        return UCS_ERR_UNSUPPORTED;
    }
    return Ep::of(ep).transfer_scattered(Direction, buffers, lengths, remotes, keys, count,
                                         completion);
}

ucs_status_t ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t* completion)
{
    return guarded("cannot flush", [&] {
        return Ep::of(ep).flush((flags & UCT_FLUSH_FLAG_CANCEL) != 0, completion);
    });
}

ucs_status_t ep_fence(uct_ep_h ep, unsigned /*flags*/)
{
    return guarded("cannot fence", [&] {
        Ep::of(ep).fence();
        return UCS_OK;
    });
}

ucs_status_t ep_create(const uct_ep_params_t* params, uct_ep_h* created)
{
    constexpr uint64_t addresses = UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    using Params = layout::AddressParams;
    if ((params->field_mask & addresses) != addresses) {
        return UCS_ERR_INVALID_PARAM;
    }
    if (Iface::of(params->iface)
            .why_unreachable({Params::has_device_addr | Params::has_iface_addr, params->dev_addr,
                              params->iface_addr}) != nullptr) {
        return UCS_ERR_UNREACHABLE;
    }
    return guarded("cannot create an endpoint", [&] {
        *created = new Ep(Iface::of(params->iface), identity_in(params->iface_addr));
        return UCS_OK;
    });
}

void ep_destroy(uct_ep_h ep)
{
    if (!Iface::of(ep->iface).runtime().is_inherited()) {
        delete &Ep::of(ep);
    }
}

int ep_is_connected(uct_ep_h ep, const layout::AddressParams* params)
{
    return static_cast<int>(Iface::of(ep->iface).why_unreachable(*params) == nullptr &&
                            identity_in(params->iface_addr) == Ep::of(ep).peer());
}

int iface_is_reachable(uct_iface_h iface, const layout::ReachableParams* params)
{
    using Params = layout::ReachableParams;
    constexpr uint64_t wants_reason = Params::has_info_string | Params::has_info_string_length;
    interpose::note_lane_selection();
    const char* reason = Iface::of(iface).why_unreachable(params->addresses);
    if (reason != nullptr && (params->addresses.field_mask & wants_reason) == wants_reason &&
        params->info_string != nullptr) {
        (void)std::snprintf(params->info_string, params->info_string_length, "%s", reason);
    }
    return static_cast<int>(reason == nullptr);
}

ucs_status_t iface_flush(uct_iface_h iface, unsigned /*flags*/, uct_completion_t* completion)
{
    return Iface::of(iface).flush(completion);
}

ucs_status_t iface_fence(uct_iface_h iface, unsigned /*flags*/)
{
    return guarded("cannot fence", [&] {
        Iface::of(iface).queue().fence();
        return UCS_OK;
    });
}

ucs_status_t iface_event_fd_get(uct_iface_h iface, int* descriptor)
{
    return guarded("cannot make an event descriptor", [&] {
        *descriptor = Iface::of(iface).event_descriptor();
        return UCS_OK;
    });
}

ucs_status_t iface_event_arm(uct_iface_h iface, unsigned /*events*/)
{
    return guarded("cannot arm", [&] { return Iface::of(iface).arm(); });
}

void iface_close(uct_iface_h iface)
{
    if (Iface::of(iface).runtime().is_inherited()) {
        return;
    }
    ucx.uct_base_iface_progress_disable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    ucx.ucs_class_call_cleanup_chain(ucx.uct_base_iface_t_class, iface, -1);
    delete &Iface::of(iface);
}

uct_iface_ops_t public_ops()
{
    uct_iface_ops_t ops{};
    ops.ep_put_zcopy = ep_zcopy<copy::Direction::put>;
    ops.ep_get_zcopy = ep_zcopy<copy::Direction::get>;
    // The queue takes whatever is posted, so nothing is ever pending.
    ops.ep_pending_add = [](uct_ep_h, uct_pending_req_t*, unsigned) { return UCS_ERR_BUSY; };
    ops.ep_pending_purge = [](uct_ep_h, uct_pending_purge_callback_t, void*) {};
    ops.ep_check = [](uct_ep_h, unsigned, uct_completion_t*) { return UCS_ERR_UNSUPPORTED; };
    ops.ep_flush = ep_flush;
    ops.ep_fence = ep_fence;
    ops.ep_create = ep_create;
    ops.ep_destroy = ep_destroy;
    ops.iface_flush = iface_flush;
    ops.iface_fence = iface_fence;
    ops.iface_progress_enable = ucx.uct_base_iface_progress_enable;
    ops.iface_progress_disable = [](uct_iface_h iface, unsigned flags) {
        ucx.uct_base_iface_progress_disable(iface, flags);
        Iface::of(iface).wake_worker_by_other_ifaces();
    };
    ops.iface_progress = [](uct_iface_h iface) { return Iface::of(iface).progress(); };
    ops.iface_event_fd_get = iface_event_fd_get;
    ops.iface_event_arm = iface_event_arm;
    ops.iface_close = iface_close;
    ops.iface_query = iface_query;
    ops.iface_get_device_address = [](uct_iface_h iface, uct_device_addr_t* address) {
        write_device_address(Iface::of(iface).device(), address);
        return UCS_OK;
    };
    ops.iface_get_address = [](uct_iface_h iface, uct_iface_addr_t* address) {
        write_iface_address(Iface::of(iface).runtime().dispatcher.channel.self(), address);
        return UCS_OK;
    };
    ops.iface_is_reachable = ucx.uct_base_iface_is_reachable;
    return ops;
}

ucs_status_t iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                        const uct_iface_config_t* config, uct_iface_h* opened)
{
    static const OpsTable internal_ops(ucx.release->iface_ops,
                                       {{"iface_query_v2", iface_query_v2},
                                        {"iface_estimate_perf", iface_estimate_perf},
                                        {"iface_is_reachable_v2", iface_is_reachable},
                                        {"ep_is_connected", ep_is_connected},
                                        {"ep_put_sgl_zcopy", ep_sgl_zcopy<copy::Direction::put>},
                                        {"ep_get_sgl_zcopy", ep_sgl_zcopy<copy::Direction::get>}});
    return guarded("cannot open the transport", [&] {
        Md::of(md).runtime->note_iface(interpose::hook_memory_calls);
        auto iface = std::make_unique<Iface>(*Md::of(md).runtime, worker, *params, opened);
        const ucs_status_t status = init_base_iface(iface->handle(), public_ops(), internal_ops, md,
                                                    worker, *params, config);
        if (status == UCS_OK) {
            interpose::take_own_name_back(*params);
            *opened = iface.release()->handle();
        }
        return status;
    });
}

template <Offer Name>
ucs_status_t query_devices(uct_md_h md, layout::DeviceResource** devices, unsigned* count)
{
    if (const Offer offer = OfferingMd::of(md).offer; offer != Name && offer != Offer::both_names) {
        return UCS_ERR_NO_DEVICE;
    }
    const MdKind& kind = Md::of(md).kind;
    return list_devices(kind.first_device, kind.device_count, devices, count);
}

} // namespace

ucs_status_t list_devices(Device first, size_t length, layout::DeviceResource** devices,
                          unsigned* count)
{
    return guarded("cannot list the devices", [&] {
        const auto names = std::span(device_names).subspan(static_cast<size_t>(first), length);
        const std::span resources = allocate_for_ucx<layout::DeviceResource>(names.size());
        for (size_t i = 0; i < names.size(); ++i) {
            // No system device: the transport serves every GPU alike, and UCP would hold its
            // distance from the others against it.
            resources[i] = {{}, UCT_DEVICE_TYPE_SHM, UCS_SYS_DEVICE_ID_UNKNOWN};
            std::string_view(names[i]).copy(resources[i].name, sizeof(resources[i].name) - 1);
        }
        *devices = resources.data();
        *count = resources.size();
        return UCS_OK;
    });
}

ucs_status_t init_base_iface(uct_iface_h iface, const uct_iface_ops_t& ops,
                             const OpsTable& internal_ops, uct_md_h md, uct_worker_h worker,
                             const uct_iface_params_t& params, const uct_iface_config_t* config)
{
    const bool has_stats = (params.field_mask & UCT_IFACE_PARAM_FIELD_STATS_ROOT) != 0;
    int initialised_classes = 1;
    return ucx.uct_base_iface_t_init(iface, ucx.uct_base_iface_t_class, &initialised_classes, &ops,
                                     internal_ops.slots(), md, worker, &params, config,
                                     has_stats ? params.stats_root : nullptr, "cuda_ipcx");
}

layout::Transport make_transport(std::string_view name)
{
    layout::Transport transport{};
    name.copy(transport.name, sizeof(transport.name) - 1);
    transport.query_devices =
        name == "cuda_ipc" ? query_devices<Offer::builtins_name> : query_devices<Offer::own_name>;
    transport.iface_open = iface_open;
    transport.config = iface_config_entry();
    return transport;
}

} // namespace ipcx::uct
