// UCT's tables of functions for ifaces and endpoints, each leading to the object that does the
// work.
#pragma once

#include "uct/ucx.h"

namespace ipcx::uct {

layout::Transport make_transport(std::string_view name);

} // namespace ipcx::uct
