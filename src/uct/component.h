// The component: what UCX finds first, and where keys are unpacked.
#pragma once

namespace ipcx::uct {

// After `bind_ucx`, and once: a component cannot be taken out again.
void register_component();

} // namespace ipcx::uct
