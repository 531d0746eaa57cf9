#include "interpose/ucp_records.h"

#include "interpose/foreign.h"
#include "util/mutex.h"

#include <cstring>

namespace ipcx::interpose {
namespace {

// UCP passes the two names in its own record of the resource, which begins with the first.
const layout::UcpResource* resource_in(const uct_iface_params_t& params)
{
    const auto* const resource =
        reinterpret_cast<const layout::UcpResource*>(params.mode.device.tl_name);
    return is_by_ucp(params) && params.mode.device.dev_name == resource->description.dev_name
               ? resource
               : nullptr;
}

} // namespace

// Only UCP states its features.
bool is_by_ucp(const uct_iface_params_t& params)
{
    return (params.field_mask & UCT_IFACE_PARAM_FIELD_FEATURES) != 0;
}

ucs_sys_device_t system_device_in(const uct_iface_params_t& params)
{
    const layout::UcpResource* const resource = resource_in(params);
    return resource != nullptr ? resource->description.sys_device : UCS_SYS_DEVICE_ID_UNKNOWN;
}

void take_own_name_back(const uct_iface_params_t& params)
{
    static Mutex mutex{LockRank::resource_names};
    const Lock lock(mutex);
    const layout::UcpResource* const resource = resource_in(params);
    if (resource != nullptr && resource->name_checksum == ucx.ucs_crc16_string("cuda_ipc")) {
        std::memcpy(writable(*resource).description.tl_name, "cuda_ipcx", sizeof("cuda_ipcx"));
        writable(*resource).name_checksum = ucx.ucs_crc16_string("cuda_ipcx");
    }
}

void KeptAttributes::note_query(uct_iface_attr_t& attributes)
{
    if (opened_ != nullptr && static_cast<const void*>(&attributes) == opened_ + 1) {
        kept_ = &attributes;
    }
}

void put_component_first(layout::Component& component)
{
    ucs_list_del(&component.list);
    ucs_list_add_head(ucx.uct_components_list, &component.list);
}

} // namespace ipcx::interpose
