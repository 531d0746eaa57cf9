// The UCX_CUDA_IPCX_* settings, each declared once with its help text.
#pragma once

#include "copy/route.h"
#include "uct/sharing.h"
#include "uct/ucx.h"

namespace ipcx::uct {

struct Settings {
    bool enable = true;
    bool replace_builtin = false;
    bool stats = false;
    std::optional<copy::Engine> engine; // Empty: chosen for each batch.
    DispatcherSettings dispatcher;
};

// For UCX's parser.
ucs_config_global_list_entry_t md_config_entry();
ucs_config_global_list_entry_t iface_config_entry();

// From what UCX's parser has filled in for `md_config_entry`.
Settings settings_from(const void* md_config);

// From the environment and ucx.conf, for decisions that come before there is a memory domain. A bad
// value counts as its default, silently.
Settings read_settings();

// What is wrong with the first bad value, or an empty text.
std::string first_mistake_in_settings();

// A UCX that loads no plugins would warn that UCX_PLUGIN_PATH is unused, though it is meant for
// another UCX. Reading the setting counts as its use.
void use_plugin_path();

// UCX_TLS.
std::string transport_list();

} // namespace ipcx::uct
