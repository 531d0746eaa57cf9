#include "uct/builtin.h"

#include "uct/ucx.h"
#include "util/log.h"

#include <dirent.h>

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

namespace ipcx::uct {
namespace {

// UCP packs the transports' keys one after another, and unpacks them in that order.
constexpr uintptr_t longest_packed_keys = 4096;
thread_local const void* last_own_key = nullptr;

std::atomic<bool> builtin_has_endpoint{false};
std::atomic<bool> builtin_lacks_get{false};
decltype(layout::Component::rkey_unpack) builtin_rkey_unpack = nullptr;
decltype(layout::Transport::iface_open) builtin_iface_open = nullptr;
std::atomic<uct_ep_create_func_t> builtin_ep_create{nullptr};

ucs_status_t unpack_if_needed(layout::Component* component, const void* packed,
                              const layout::RkeyUnpackParams* params, uct_rkey_t* key,
                              void** handle)
{
    const auto own = reinterpret_cast<uintptr_t>(std::exchange(last_own_key, nullptr));
    if (!builtin_has_endpoint && reinterpret_cast<uintptr_t>(packed) - own < longest_packed_keys) {
        return UCS_ERR_UNREACHABLE;
    }
    return builtin_rkey_unpack(component, packed, params, key, handle);
}

ucs_status_t open_watched_iface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                                const uct_iface_config_t* config, uct_iface_h* opened)
{
    const ucs_status_t status = builtin_iface_open(md, worker, params, config, opened);
    if (status == UCS_OK) {
        uct_iface_attr_t attributes{};
        builtin_lacks_get = (*opened)->ops.iface_query(*opened, &attributes) == UCS_OK &&
                            attributes.cap.get.max_zcopy == 0;
        builtin_ep_create = (*opened)->ops.ep_create;
        (*opened)->ops.ep_create = [](const uct_ep_params_t* ep_params, uct_ep_h* created) {
            builtin_has_endpoint = true;
            return builtin_ep_create.load()(ep_params, created);
        };
    }
    return status;
}

layout::Transport& transport_of(layout::Component& builtin)
{
    return *ucs_container_of(builtin.tl_list.next, layout::Transport, list);
}

layout::Component* find_builtin()
{
    layout::Component* builtin = find_component("cuda_ipc");
    // Under AddressSanitizer, ucs_list_is_empty would link the module to libucs.
    return builtin != nullptr && builtin->tl_list.next != &builtin->tl_list ? builtin : nullptr;
}

// Multi-node NVLink works only through an IMEX channel.
bool has_imex_channel()
{
    const std::unique_ptr<DIR, int (*)(DIR*)> channels(opendir("/dev/nvidia-caps-imex-channels"),
                                                       closedir);
    while (const dirent* entry = channels ? readdir(channels.get()) : nullptr) {
        if (std::string_view(entry->d_name).starts_with("channel")) {
            return true;
        }
    }
    return false;
}

// UCX warns of settings that nobody has read, and old job scripts have the built-in's.
void mark_as_read(ucs_config_global_list_entry_t& settings)
{
    std::vector<std::max_align_t> values(settings.size / sizeof(std::max_align_t) + 1);
    if (ucx.ucs_config_parser_fill_opts(values.data(), &settings, UCS_DEFAULT_ENV_PREFIX, 1) ==
        UCS_OK) {
        ucx.ucs_config_parser_release_opts(values.data(), settings.table);
    }
}

} // namespace

void spare_builtin_our_keys()
{
    if (layout::Component* builtin = find_builtin()) {
        builtin_iface_open = std::exchange(transport_of(*builtin).iface_open, open_watched_iface);
        builtin_rkey_unpack = std::exchange(builtin->rkey_unpack, unpack_if_needed);
    }
}

void note_own_key(const void* packed)
{
    last_own_key = packed;
}

bool builtin_never_gets()
{
    return builtin_lacks_get;
}

void silence_builtin()
{
    layout::Component* builtin = find_builtin();
    if (builtin == nullptr) {
        return;
    }
    builtin->query_md_resources = [](layout::Component*, uct_md_resource_desc_t** resources,
                                     unsigned* count) {
        *resources = nullptr;
        *count = 0;
        return UCS_OK;
    };
    mark_as_read(builtin->md_config);
    mark_as_read(transport_of(*builtin).config);
    if (has_imex_channel()) {
        IPCX_LOG(warn,
                 "UCX_CUDA_IPCX_REPLACE_BUILTIN=y gives up multi-node NVLink, which this host "
                 "seems to have. To keep it, add cuda_ipcx to UCX_TLS instead");
    }
}

} // namespace ipcx::uct
