// The functions and variables of UCX that ipcx uses, and small helpers around them. They are looked
// up at run time in the UCX that has loaded the module. The module is not linked to any UCX,
// because Python wheels carry UCX under other library names.
#pragma once

#include "compat/release.h"
#include "util/status.h"

#include <ucm/api/ucm.h>
#include <ucs/config/global_opts.h>
#include <ucs/datastruct/callbackq.h>
#include <ucs/datastruct/string_buffer.h>
#include <ucs/debug/log_def.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/type/class.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <vector>

#define IPCX_PUBLIC_UCX_SYMBOLS(X)                                                                 \
    X(ucm_set_event_handler)                                                                       \
    X(ucm_unset_event_handler)                                                                     \
    X(ucs_callbackq_add_oneshot)                                                                   \
    X(ucs_callbackq_remove_oneshot)                                                                \
    X(ucs_class_call_cleanup_chain)                                                                \
    X(ucs_config_clone_string)                                                                     \
    X(ucs_config_clone_table)                                                                      \
    X(ucs_config_doc_nop)                                                                          \
    X(ucs_config_help_generic)                                                                     \
    X(ucs_config_help_table)                                                                       \
    X(ucs_config_parser_fill_opts)                                                                 \
    X(ucs_config_parser_get_value)                                                                 \
    X(ucs_config_parser_release_opts)                                                              \
    X(ucs_config_release_string)                                                                   \
    X(ucs_config_release_table)                                                                    \
    X(ucs_config_sprintf_string)                                                                   \
    X(ucs_config_sscanf_string)                                                                    \
    X(ucs_config_sscanf_table)                                                                     \
    X(ucs_global_opts)                                                                             \
    X(ucs_log_dispatch)                                                                            \
    X(ucs_memtype_cache_lookup)                                                                    \
    X(ucs_memtype_cache_update)                                                                    \
    X(ucs_string_buffer_appendf)                                                                   \
    X(ucs_topo_find_device_by_bus_id)                                                              \
    X(ucs_topo_get_distance)                                                                       \
    X(ucs_topo_sys_device_get_user_value)                                                          \
    X(ucs_vfs_obj_add_dir)                                                                         \
    X(ucs_vfs_obj_add_ro_file)                                                                     \
    X(uct_component_query)                                                                         \
    X(uct_md_close)                                                                                \
    X(uct_worker_progress_register_safe)                                                           \
    X(uct_worker_progress_unregister_safe)

namespace ipcx {

// A pointer to each function and variable of UCX that ipcx uses, under its own name.
struct Ucx {
    const Release* release = nullptr;

    // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define IPCX_UCX_MEMBER(name) decltype(&::name) name = nullptr;
    IPCX_PUBLIC_UCX_SYMBOLS(IPCX_UCX_MEMBER)
#undef IPCX_UCX_MEMBER

    // UCX exports the members below, but declares them in no installed header.
    uint64_t (*ucs_get_system_id)() = nullptr;
    uint16_t (*ucs_crc16_string)(const char*) = nullptr;
    ucs_status_t (*ucm_bistro_patch)(void* entry, void* replacement, const char* name,
                                     void** original, void** restore_point) = nullptr;
    ucs_list_link_t* uct_components_list = nullptr;
    ucs_config_field_t* uct_iface_config_table = nullptr;
    ucs_class_t* uct_base_iface_t_class = nullptr;
    void (*uct_component_register)(layout::Component*) = nullptr;
    void (*uct_tl_register)(layout::Component*, layout::Transport*) = nullptr;
    void* (*ucs_calloc)(size_t count, size_t size, const char* name) = nullptr;
    // Only a UCX that is built with statistics reads the last two arguments of this function.
    ucs_status_t (*uct_base_iface_t_init)(uct_iface_h, ucs_class_t*, int*, const uct_iface_ops_t*,
                                          const layout::Slot*, uct_md_h, uct_worker_h,
                                          const uct_iface_params_t*, const uct_iface_config_t*,
                                          ucs_stats_node_t*, const char*) = nullptr;
    void (*uct_base_iface_query)(uct_iface_h, uct_iface_attr_t*) = nullptr;
    uct_iface_progress_enable_func_t uct_base_iface_progress_enable = nullptr;
    uct_iface_progress_disable_func_t uct_base_iface_progress_disable = nullptr;
    uct_iface_is_reachable_func_t uct_base_iface_is_reachable = nullptr;
    layout::Slot uct_base_rkey_compare = nullptr;
    ucs_status_t (*uct_iface_estimate_perf)(uct_iface_h, layout::PerfAttr*) = nullptr;

    // The members below are null in the releases of UCX that lack them.
    ucs_status_t (*uct_iface_base_query_v2)(uct_iface_h, layout::IfaceAttrV2*) = nullptr;
    void* uct_md_mem_elem_release = nullptr; // Some builds of 1.22 have this one.
    decltype(&::ucs_topo_find_device_by_bus_id_and_user_value) find_device_with_value = nullptr;
};

// The UCX that this instance of the module serves. The module is ipcx's shared library, and a
// process with several UCXs loads one instance of it for each. `bind_ucx` fills this variable.
extern Ucx ucx;

// Fills `ucx` from `library`, which is a handle of libuct. Unless ipcx knows that release, the call
// throws and leaves `ucx` alone.
void bind_ucx(void* library);

// Whether `library` is the libuct of a known release, and has a component of that name. The library
// need not be the one that `ucx` is bound to.
bool has_component(void* library, std::string_view name);

// These two convert between a CUDA device's ordinal and UCX's number for that device.
ucs_sys_device_t system_device_of(int device);
int device_of(ucs_sys_device_t system_device);

ucs_status_t to_ucs(Status status);

// These two functions list UCT's components and the transports of one component. They return
// pointers to const, since only src/interpose may change those structures.
std::vector<const layout::Component*> components();
std::vector<const layout::Transport*> transports_of(const layout::Component& component);

// Allocates a zeroed array that UCX will free, or throws std::bad_alloc.
template <typename T>
std::span<T> allocate_for_ucx(size_t count)
{
    auto* const array = static_cast<T*>(ucx.ucs_calloc(count, sizeof(T), "cuda_ipcx"));
    if (array == nullptr) {
        throw std::bad_alloc();
    }
    return {array, count};
}

// Returns the component of that name, or null.
const layout::Component* find_component(std::string_view name);

// Returns the first transport of the component of that name, or null.
const layout::Transport* find_transport(std::string_view component_name);

// Logs the exception that is being handled, after the words in `failure`, and returns its status.
ucs_status_t report_current_error(const char* failure) noexcept;

// Runs `action` for a call from UCX, into which no exception may pass. If the action throws, the
// error is logged after the words in `failure`, and returned as a status.
template <typename Action>
ucs_status_t guarded(const char* failure, Action action) noexcept
{
    try {
        return action();
    } catch (...) {
        return report_current_error(failure);
    }
}

} // namespace ipcx
