// The UCX_CUDA_IPCX_* settings, each declared once with its help text.
#pragma once

#include "compat/ucx.h"
#include "runtime/settings.h"

namespace ipcx::uct {

// These two return the tables from which UCX's parser reads the settings of a memory domain and of
// an iface.
ucs_config_global_list_entry_t md_config_entry();
ucs_config_global_list_entry_t iface_config_entry();

// Converts the values that UCX's parser has read with the table of `md_config_entry`.
Settings settings_from(const void* md_config);

// Reads the settings from the environment and ucx.conf, for decisions that come before there is a
// memory domain. A bad value silently counts as its default.
Settings read_settings();

// Describes the first bad value among the settings. The text is empty if there is none.
std::string first_mistake_in_settings();

// A UCX that loads no plugins would warn that UCX_PLUGIN_PATH is unused, though the variable is
// meant for another UCX. This call reads the variable, which counts as its use.
void use_plugin_path();

// Returns UCX_TLS, from the environment or ucx.conf.
std::string transport_list();

// Whether UCP derives the length up to which a send within the host is eager from the transports'
// estimates. That is so unless the environment or ucx.conf sets the length by UCX_RNDV_THRESH.
bool prices_decide_eager_limit();

} // namespace ipcx::uct
