#include "gtest/transport/gdrcopy.h"

#include "compat/locate.h"
#include "compat/ucx.h"
#include "uct/settings.h"
#include "gtest/support/buffers.h"
#include "gtest/support/cuda_check.h"

#include <climits>
#include <cstring>
#include <random>

namespace ipcx::test {
namespace {

constexpr std::string_view name = "gdr_copy";
constexpr uct_ppn_bandwidth_t get_bandwidth{.dedicated = 250.0 * mib, .shared = 0};
constexpr uct_ppn_bandwidth_t put_bandwidth{.dedicated = 0, .shared = 6911.0 * mib};

layout::Component component;
layout::Transport transport;

struct Iface {
    std::array<std::max_align_t, 512> base{}; // Room for uct_base_iface.
    uint64_t id = std::random_device()();
};

uint64_t id_of(uct_iface_h iface)
{
    return reinterpret_cast<Iface*>(iface)->id;
}

constexpr auto succeed = [](auto...) { return UCS_OK; };

ucs_status_t md_query(uct_md_h /*md*/, layout::MdAttr* attributes)
{
    attributes->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY;
    attributes->reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    attributes->cache_mem_types = attributes->reg_mem_types;
    attributes->access_mem_types = attributes->reg_mem_types;
    attributes->max_reg = SIZE_MAX;
    attributes->reg_alignment = 1;
    attributes->rkey_packed_size = sizeof(uint64_t);
    std::memset(&attributes->local_cpus, 0xff, sizeof(attributes->local_cpus));
    return UCS_OK;
}

ucs_status_t mem_reg(uct_md_h md, void* /*address*/, size_t /*length*/, const void* /*params*/,
                     uct_mem_h* registered)
{
    *registered = md;
    return UCS_OK;
}

ucs_status_t md_open(layout::Component* /*self*/, const char* /*name*/, const void* /*config*/,
                     uct_md_h* opened)
{
    using Call = ucs_status_t (*)(uct_md_h);
    static const OpsTable ops(ucx.release->md_ops, {{"close", Call(succeed)},
                                                    {"query", md_query},
                                                    {"mem_reg", mem_reg},
                                                    {"mem_dereg", Call(succeed)},
                                                    {"mkey_pack", Call(succeed)}});
    static layout::Md md{ops.slots(), &component};
    *opened = reinterpret_cast<uct_md_h>(&md);
    return UCS_OK;
}

ucs_status_t iface_query(uct_iface_h iface, uct_iface_attr_t* attributes)
{
    ucx.uct_base_iface_query(iface, attributes);
    attributes->iface_addr_len = sizeof(Iface::id);
    attributes->cap.flags =
        UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_GET_SHORT;
    attributes->cap.put.max_short = UINT_MAX;
    attributes->cap.get.max_short = UINT_MAX;
    attributes->latency = {1.4e-6, 0};
    attributes->bandwidth = put_bandwidth;
    return UCS_OK;
}

ucs_status_t estimate_perf(uct_iface_h /*iface*/, layout::PerfAttr* attributes)
{
    constexpr int get_short = 6;
    const bool is_get = (attributes->field_mask & layout::PerfAttr::has_operation) != 0 &&
                        (attributes->operation == get_short ||
                         attributes->operation == layout::PerfAttr::get_zcopy);
    attributes->send_pre_overhead = attributes->send_post_overhead = attributes->recv_overhead = 0;
    attributes->bandwidth = attributes->path_bandwidth = is_get ? get_bandwidth : put_bandwidth;
    attributes->latency = {is_get ? 1.4e-6 : 0.4e-6, 0};
    attributes->max_inflight_eps = SIZE_MAX;
    attributes->flags = 0;
    return UCS_OK;
}

int is_reachable(uct_iface_h iface, const layout::ReachableParams* params)
{
    const uint64_t id = id_of(iface);
    const void* const address = params->addresses.iface_addr;
    return static_cast<int>(address != nullptr && std::memcmp(address, &id, sizeof(id)) == 0);
}

uct_iface_ops_t public_ops()
{
    uct_iface_ops_t ops{};
    ops.ep_put_short = [](uct_ep_h, const void* from, unsigned length, uint64_t to, uct_rkey_t) {
        write_device(to, {static_cast<const uint8_t*>(from), length});
        return UCS_OK;
    };
    ops.ep_get_short = [](uct_ep_h, void* to, unsigned length, uint64_t from, uct_rkey_t) {
        std::memcpy(to, read_device(from, length).data(), length);
        return UCS_OK;
    };
    ops.ep_create = [](const uct_ep_params_t* params, uct_ep_h* created) {
        *created = new uct_ep_t{params->iface};
        return UCS_OK;
    };
    ops.ep_destroy = [](uct_ep_h ep) { delete ep; };
    ops.ep_pending_purge = [](uct_ep_h, uct_pending_purge_callback_t, void*) {};
    ops.ep_flush = succeed;
    ops.ep_fence = succeed;
    ops.iface_flush = succeed;
    ops.iface_fence = succeed;
    ops.iface_get_device_address = succeed;
    ops.iface_progress_enable = [](uct_iface_h, unsigned) {};
    ops.iface_progress_disable = [](uct_iface_h, unsigned) {};
    ops.iface_progress = [](uct_iface_h) { return 0U; };
    ops.iface_query = iface_query;
    ops.iface_is_reachable = ucx.uct_base_iface_is_reachable;
    ops.iface_get_address = [](uct_iface_h iface, uct_iface_addr_t* address) {
        const uint64_t id = id_of(iface);
        std::memcpy(address, &id, sizeof(id));
        return UCS_OK;
    };
    ops.iface_close = [](uct_iface_h iface) {
        ucx.ucs_class_call_cleanup_chain(ucx.uct_base_iface_t_class, iface, -1);
        delete reinterpret_cast<Iface*>(iface);
    };
    return ops;
}

ucs_status_t iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                        const uct_iface_config_t* config, uct_iface_h* opened)
{
    static const OpsTable internal_ops(ucx.release->iface_ops,
                                       {{"iface_query_v2", ucx.uct_iface_base_query_v2},
                                        {"iface_estimate_perf", estimate_perf},
                                        {"iface_is_reachable_v2", is_reachable}});
    const uct_iface_ops_t ops = public_ops();
    int initialised_classes = 1;
    *opened = reinterpret_cast<uct_iface_h>(new Iface);
    return ucx.uct_base_iface_t_init(*opened, ucx.uct_base_iface_t_class, &initialised_classes,
                                     &ops, internal_ops.slots(), md, worker, params, config,
                                     nullptr, name.data());
}

} // namespace

void add_gdrcopy()
{
    bind_ucx(library_at(reinterpret_cast<void*>(uct_md_open)).get());

    name.copy(transport.name, name.size());
    transport.config = uct::iface_config_entry();
    transport.config.prefix = "GDR_COPY_";
    transport.iface_open = iface_open;
    transport.query_devices = [](uct_md_h, layout::DeviceResource** devices, unsigned* count) {
        *devices = allocate_for_ucx<layout::DeviceResource>(*count = 1).data();
        **devices = {"cuda", UCT_DEVICE_TYPE_ACC, UCS_SYS_DEVICE_ID_UNKNOWN};
        return UCS_OK;
    };

    static std::array<ucs_config_field_t, 1> no_fields{};
    name.copy(component.name, name.size());
    component.md_config = {name.data(), "GDR_COPY_", no_fields.data(), 1, {}, 0};
    component.cm_config = {"", "", nullptr, 0, {}, 0};
    component.query_md_resources = [](auto*, uct_md_resource_desc_t** resources, unsigned* count) {
        *resources = allocate_for_ucx<uct_md_resource_desc_t>(*count = 1).data();
        name.copy((*resources)->md_name, name.size());
        return UCS_OK;
    };
    component.md_open = md_open;
    component.rkey_unpack = [](auto*, const void*, const auto*, uct_rkey_t* key, void** handle) {
        *key = 1;
        *handle = nullptr;
        return UCS_OK;
    };
    component.rkey_release = succeed;
    component.rkey_compare = ucx.uct_base_rkey_compare;
    component.md_vfs_init = [](uct_md_h) {};
    ucs_list_head_init(&component.tl_list);
    ucx.uct_component_register(&component);
    ucx.uct_tl_register(&component, &transport);
}

} // namespace ipcx::test
