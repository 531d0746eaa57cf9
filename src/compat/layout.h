// The private structures of UCT that a transport needs and no UCX install has headers for. Most
// members carry UCX's names, and a test compares the structures with the debug information of the
// real libuct. The comment on a structure's first line gives UCX's name for that structure.
#pragma once

#include <ucs/config/parser.h>
#include <ucs/datastruct/list.h>
#include <uct/api/uct.h>

#include <cstddef>
#include <cstdint>

namespace ipcx::layout {

// Any entry of a table of functions.
using Slot = void (*)();

// NOLINTBEGIN(modernize-avoid-c-arrays)

struct RkeyUnpackParams { // uct_rkey_unpack_params
    static constexpr uint64_t has_sys_device = 1U << 0;

    uint64_t field_mask;
    ucs_sys_device_t sys_device;
};

struct Component { // uct_component
    char name[UCT_COMPONENT_NAME_MAX];
    ucs_status_t (*query_md_resources)(Component*, uct_md_resource_desc_t**, unsigned*);
    ucs_status_t (*md_open)(Component*, const char*, const void* config, uct_md_h*);
    Slot cm_open;
    ucs_status_t (*rkey_unpack)(Component*, const void*, const RkeyUnpackParams*, uct_rkey_t*,
                                void**);
    ucs_status_t (*rkey_ptr)(Component*, uct_rkey_t, void*, uint64_t, void**);
    ucs_status_t (*rkey_release)(Component*, uct_rkey_t, void*);
    Slot rkey_compare;
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    uint64_t flags;
    void (*md_vfs_init)(uct_md_h);
};

struct Md { // uct_md
    const Slot* ops;
    Component* component;
};

struct DeviceResource { // uct_tl_device_resource
    char name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t type;
    ucs_sys_device_t sys_device;
};

struct UcpResource { // How ucp_tl_resource_desc begins.
    uct_tl_resource_desc_t description;
    uint16_t name_checksum;
};

struct Transport { // uct_tl
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*query_devices)(uct_md_h, DeviceResource**, unsigned*);
    ucs_status_t (*iface_open)(uct_md_h, uct_worker_h, const uct_iface_params_t*,
                               const uct_iface_config_t*, uct_iface_h*);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t list;
};

// Enough bytes for a uct_iface_config_t, which ipcx allocates and only UCX reads.
inline constexpr size_t iface_config_size = 256;

struct BaseIfaceHead { // uct_base_iface
    uct_iface_t super;
    const Slot* internal_ops;
};

struct MdAttr { // uct_md_attr_v2_t; later releases append to it.
    static constexpr uint64_t invalidate_rma = 1U << 11;
    static constexpr uint64_t invalidate_amo = 1U << 12;
    static constexpr uint64_t memtype_copy = 1U << 13;

    uint64_t field_mask;
    uint64_t max_alloc;
    size_t max_reg;
    uint64_t flags;
    uint64_t reg_mem_types;
    uint64_t reg_nonblock_mem_types;
    uint64_t cache_mem_types;
    uint64_t gva_mem_types;
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
    uint64_t dmabuf_mem_types;
    ucs_linear_func_t reg_cost;
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
    size_t exported_mkey_packed_size;
    char global_id[UCT_MD_GLOBAL_ID_MAX];
    size_t reg_alignment;
};

struct MemAttr { // uct_md_mem_attr_v2; before 1.22 it is the public uct_md_mem_attr_t.
    static constexpr uint64_t wants_mem_flags = 1U << 6;

    uct_md_mem_attr_t first_version;
    uint8_t mem_flags;
};

struct RegParams { // uct_md_mem_reg_params
    static constexpr uint64_t has_flags = 1U << 0;

    uint64_t field_mask;
    uint64_t flags;
};

struct DeregParams { // uct_md_mem_dereg_params
    static constexpr uint64_t has_memh = 1U << 0;
    static constexpr uint64_t has_flags = 1U << 1;
    static constexpr uint64_t has_completion = 1U << 2;
    static constexpr unsigned invalidate = 1U << 0;

    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t* comp;
};

struct PerfAttr { // uct_perf_attr_t
    static constexpr uint64_t has_operation = 1U << 0;
    static constexpr uint64_t has_local_memory_type = 1U << 1;
    static constexpr uint64_t has_remote_memory_type = 1U << 2;
    static constexpr int get_zcopy = 8;
    static constexpr uint64_t wants_send_pre_overhead = 1U << 5;
    static constexpr uint64_t wants_send_post_overhead = 1U << 6;
    static constexpr uint64_t wants_recv_overhead = 1U << 7;
    static constexpr uint64_t wants_bandwidth = 1U << 8;
    static constexpr uint64_t wants_path_bandwidth = 1U << 9;
    static constexpr uint64_t wants_latency = 1U << 10;
    static constexpr uint64_t wants_max_inflight_eps = 1U << 11;
    static constexpr uint64_t wants_flags = 1U << 12;

    uint64_t field_mask;
    int operation;
    ucs_memory_type_t local_memory_type;
    ucs_memory_type_t remote_memory_type;
    ucs_sys_device_t local_sys_device;
    ucs_sys_device_t remote_sys_device;
    double send_pre_overhead;
    double send_post_overhead;
    double recv_overhead;
    uct_ppn_bandwidth_t bandwidth;
    uct_ppn_bandwidth_t path_bandwidth;
    ucs_linear_func_t latency;
    size_t max_inflight_eps;
    uint64_t flags;
};

// Release::iface_attributes says what each of `values` is. Bit N of `field_mask` asks for value N.
struct IfaceAttrV2 { // uct_iface_attr_v2_t, from 1.22 on
    static constexpr uint64_t can_put_sgl_zcopy = 1U << 0;
    static constexpr uint64_t can_get_sgl_zcopy = 1U << 1;

    uint64_t field_mask;
    uint64_t values[8];
};

// The members with which both uct_ep_is_connected_params and uct_iface_is_reachable_params begin.
struct AddressParams { // uct_ep_is_connected_params
    static constexpr uint64_t has_device_addr = 1U << 0;
    static constexpr uint64_t has_iface_addr = 1U << 1;

    uint64_t field_mask;
    const uct_device_addr_t* device_addr;
    const uct_iface_addr_t* iface_addr;
};

struct ReachableParams { // uct_iface_is_reachable_params
    static constexpr uint64_t has_info_string = 1U << 2;
    static constexpr uint64_t has_info_string_length = 1U << 3;

    AddressParams addresses;
    char* info_string;
    size_t info_string_length;
};

// NOLINTEND(modernize-avoid-c-arrays)

} // namespace ipcx::layout
