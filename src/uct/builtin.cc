#include "uct/builtin.h"

#include "uct/ucx.h"
#include "util/log.h"

#include <dirent.h>

#include <memory>
#include <vector>

namespace ipcx::uct {
namespace {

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

void silence_builtin()
{
    layout::Component* builtin = find_component("cuda_ipc");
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
    for (ucs_list_link_t* link = builtin->tl_list.next; link != &builtin->tl_list;
         link = link->next) {
        mark_as_read(ucs_container_of(link, layout::Transport, list)->config);
    }
    if (has_imex_channel()) {
        IPCX_LOG(warn,
                 "UCX_CUDA_IPCX_REPLACE_BUILTIN=y gives up multi-node NVLink, which this host "
                 "seems to have. To keep it, add cuda_ipcx to UCX_TLS instead");
    }
}

} // namespace ipcx::uct
