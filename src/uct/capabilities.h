// What the transport tells UCP about itself, which decides lanes and protocols.
#pragma once

#include "compat/ucx.h"

namespace ipcx::uct {

// Answers the query of an iface that carries nothing, and so takes no room in the worker's address.
ucs_status_t query_without_capabilities(uct_iface_h iface, uct_iface_attr_t* attributes);

ucs_status_t iface_query(uct_iface_h iface, uct_iface_attr_t* attributes);
ucs_status_t iface_query_v2(uct_iface_h iface, layout::IfaceAttrV2* attributes);
ucs_status_t iface_estimate_perf(uct_iface_h iface, layout::PerfAttr* attributes);

} // namespace ipcx::uct
