// Finds UCX, the plugin and programs on this host.
#pragma once

#include "tools/info/text.h"

namespace ipcx::info {

inline constexpr const char* module_name = "libuct_ipcx.so.0";

// These give an empty path if there is none.
std::string find_program(const std::string& name);
std::string find_module();

// `place` is a prefix, a library folder, or libucp itself under any name.
std::string find_libucp_in(const std::string& place);

// What to give dlopen, in the order to try, for the UCX that this environment's programs get.
Words libucp_candidates();

std::string real_path(const std::string& path);
std::string folder_of(const std::string& path);

} // namespace ipcx::info
