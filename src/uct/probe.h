// A memory domain and a transport that do nothing, under a name that no list of transports has.
// Whether UCP keeps them shows what sort of list it has; see uct/offer.h.
#pragma once

#include "compat/ucx.h"
#include "uct/offer.h"

namespace ipcx::uct {

// Opens the probe's memory domain, or with Offer::nothing one that has no transport. It may throw
// std::bad_alloc.
uct_md_h open_probe_md(layout::Component& component, Offer offer);

layout::Transport make_probe_transport();

} // namespace ipcx::uct
