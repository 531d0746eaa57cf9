#include "compat/ucx.h"

#include "cuda/device.h"
#include "util/log.h"
#include "util/symbol.h"

#include <algorithm>

namespace ipcx {
namespace {

constexpr const char* not_exported = "it does not export";

ucs_log_level_t ucs_level_of(log::Level level)
{
    constexpr std::array levels{UCS_LOG_LEVEL_ERROR, UCS_LOG_LEVEL_WARN, UCS_LOG_LEVEL_DIAG,
                                UCS_LOG_LEVEL_DEBUG};
    return levels[static_cast<size_t>(level)];
}

constexpr log::Sink ucx_log{
    [](log::Level level) {
        return ucs_level_of(level) <= ucx.ucs_global_opts->log_component.log_level;
    },
    [](log::Level level, const char* file, unsigned line, const char* text) {
        ucx.ucs_log_dispatch(file, line, "", ucs_level_of(level),
                             &ucx.ucs_global_opts->log_component, "cuda_ipcx: %s", text);
    }};

template <typename Member>
std::vector<const Member*> members_of(const ucs_list_link_t& head)
{
    std::vector<const Member*> members;
    for (ucs_list_link_t* link = head.next; link != &head; link = link->next) {
        members.push_back(ucs_container_of(link, Member, list));
    }
    return members;
}

} // namespace

Ucx ucx;

void bind_ucx(void* library)
{
    Ucx bound;
    const char* why_not = nullptr;
    bound.release = recognise(library, why_not);
    if (bound.release == nullptr) {
        throw Error(Status::driver_error, "%s", why_not);
    }
#define IPCX_RESOLVE(name) resolve(library, #name, bound.name, not_exported);
    IPCX_PUBLIC_UCX_SYMBOLS(IPCX_RESOLVE)
    IPCX_RESOLVE(ucs_get_system_id)
    IPCX_RESOLVE(ucs_crc16_string)
    IPCX_RESOLVE(ucm_bistro_patch)
    IPCX_RESOLVE(uct_components_list)
    IPCX_RESOLVE(uct_iface_config_table)
    IPCX_RESOLVE(uct_base_iface_t_class)
    IPCX_RESOLVE(uct_component_register)
    IPCX_RESOLVE(uct_tl_register)
    IPCX_RESOLVE(ucs_calloc)
    IPCX_RESOLVE(uct_base_iface_t_init)
    IPCX_RESOLVE(uct_base_iface_query)
    IPCX_RESOLVE(uct_base_iface_progress_enable)
    IPCX_RESOLVE(uct_base_iface_progress_disable)
    IPCX_RESOLVE(uct_base_iface_is_reachable)
    IPCX_RESOLVE(uct_base_rkey_compare)
    IPCX_RESOLVE(uct_iface_estimate_perf)
    if (bound.release->minor == 20 || bound.release->minor >= 22) {
        IPCX_RESOLVE(uct_iface_base_query_v2)
    }
#undef IPCX_RESOLVE
    if (bound.release->minor >= 22) {
        resolve(library, "ucs_topo_find_device_by_bus_id_and_user_value",
                bound.find_device_with_value, not_exported);
    }
    bound.uct_md_mem_elem_release = dlsym(library, "uct_md_mem_elem_release");
    ucx = bound;
    log::set_sink(&ucx_log);
}

bool has_component(void* library, std::string_view name)
{
    const char* why_not = nullptr;
    auto* const list = static_cast<ucs_list_link_t*>(dlsym(library, "uct_components_list"));
    return list != nullptr && recognise(library, why_not) != nullptr &&
           std::ranges::any_of(members_of<layout::Component>(*list),
                               [&](const auto* each) { return each->name == name; });
}

ucs_sys_device_t system_device_of(int device)
{
    const cuda::Device& gpu = cuda::devices()[device];
    const ucs_sys_bus_id_t bus{static_cast<uint16_t>(gpu.pci_domain),
                               static_cast<uint8_t>(gpu.pci_bus),
                               static_cast<uint8_t>(gpu.pci_slot), 0};
    ucs_sys_device_t found = UCS_SYS_DEVICE_ID_UNKNOWN;
    const ucs_status_t status = ucx.find_device_with_value != nullptr
                                    ? ucx.find_device_with_value(&bus, device, &found)
                                    : ucx.ucs_topo_find_device_by_bus_id(&bus, &found);
    return status == UCS_OK ? found : UCS_SYS_DEVICE_ID_UNKNOWN;
}

int device_of(ucs_sys_device_t system_device)
{
    if (cuda::devices().size() == 1) {
        return 0;
    }
    if (system_device == UCS_SYS_DEVICE_ID_UNKNOWN) {
        return cuda::no_device;
    }
    // UCX's CUDA module keeps the ordinal there.
    const uintptr_t value = ucx.ucs_topo_sys_device_get_user_value(system_device);
    return value < cuda::devices().size() ? static_cast<int>(value) : cuda::no_device;
}

ucs_status_t to_ucs(Status status)
{
    switch (status) {
    case Status::ok:
        return UCS_OK;
    case Status::bad_range:
    case Status::freed:
        return UCS_ERR_INVALID_ADDR;
    case Status::no_memory:
        return UCS_ERR_NO_MEMORY;
    case Status::no_peer_access:
    case Status::no_channel:
        return UCS_ERR_UNREACHABLE;
    case Status::timed_out:
        return UCS_ERR_TIMED_OUT;
    case Status::peer_gone:
        return UCS_ERR_CONNECTION_RESET;
    case Status::canceled:
        return UCS_ERR_CANCELED;
    case Status::behind_failure:
    case Status::unmapped:
    case Status::driver_error:
    case Status::no_context:
        break;
    }
    return UCS_ERR_IO_ERROR;
}

std::vector<const layout::Component*> components()
{
    return members_of<layout::Component>(*ucx.uct_components_list);
}

std::vector<const layout::Transport*> transports_of(const layout::Component& component)
{
    return members_of<layout::Transport>(component.tl_list);
}

const layout::Component* find_component(std::string_view name)
{
    const std::vector<const layout::Component*> all = components();
    const auto found =
        std::ranges::find_if(all, [&](const auto* each) { return each->name == name; });
    return found == all.end() ? nullptr : *found;
}

const layout::Transport* find_transport(std::string_view component_name)
{
    const layout::Component* const component = find_component(component_name);
    const auto all =
        component == nullptr ? std::vector<const layout::Transport*>() : transports_of(*component);
    return all.empty() ? nullptr : all.front();
}

ucs_status_t report_current_error(const char* failure) noexcept
{
    const Error error = current_error();
    IPCX_LOG(error, "%s: %s", failure, error.what());
    return to_ucs(error.status());
}

} // namespace ipcx
