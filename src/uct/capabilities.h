// What the transport tells UCP about itself, which decides lanes and protocols.
#pragma once

#include "uct/ucx.h"

namespace ipcx::uct {

ucs_status_t iface_query(uct_iface_h iface, uct_iface_attr_t* attributes);
ucs_status_t iface_query_v2(uct_iface_h iface, layout::IfaceAttrV2* attributes);
ucs_status_t iface_estimate_perf(uct_iface_h iface, layout::PerfAttr* attributes);

} // namespace ipcx::uct
