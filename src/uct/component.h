// ipcx's UCT component, through which UCX lists ipcx's memory domains and unpacks its keys.
#pragma once

namespace ipcx::uct {

// Adds the component to UCX. This is to be called once, after `bind_ucx`. UCX cannot take a
// component out again.
void register_component();

} // namespace ipcx::uct
