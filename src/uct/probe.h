// A memory domain and a transport that do nothing, under a name that no list of transports has.
// Whether UCP keeps them shows what sort of list it has; see uct/offer.h.
#pragma once

#include "uct/offer.h"

namespace ipcx::uct {

// Also for a memory domain that is to offer nothing. Throws std::bad_alloc.
uct_md_h open_probe_md(layout::Component& component, Offer offer);

layout::Transport make_probe_transport();

} // namespace ipcx::uct
