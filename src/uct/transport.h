// UCT's tables of functions for ifaces and endpoints, each leading to the object that does the
// work.
#pragma once

#include "compat/ucx.h"
#include "uct/device.h"

namespace ipcx::uct {

// Returns ipcx's transport under `name`. It lists the devices of each memory domain that offers
// that name; see uct/offer.h.
layout::Transport make_transport(std::string_view name);

// Answers UCT's query for a transport's devices. The answer lists `length` consecutive values of
// Device, beginning with `first`.
ucs_status_t list_devices(Device first, size_t length, layout::DeviceResource** devices,
                          unsigned* count);

// Returns how many elements of std::max_align_t hold UCT's base iface, whose size only UCX knows.
inline size_t base_iface_length()
{
    return 1 + ucx.uct_base_iface_t_class->size / sizeof(std::max_align_t);
}

// Fills UCT's base iface at `iface`. `internal_ops` has to outlive it.
ucs_status_t init_base_iface(uct_iface_h iface, const uct_iface_ops_t& ops,
                             const OpsTable& internal_ops, uct_md_h md, uct_worker_h worker,
                             const uct_iface_params_t& params, const uct_iface_config_t* config);

} // namespace ipcx::uct
