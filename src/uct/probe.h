// A probe is a memory domain and a transport that do nothing. Whether UCP keeps a probe shows
// whether its list of transports allows the probe's name; see uct/offer.h.
#pragma once

#include "compat/ucx.h"
#include "uct/offer.h"

namespace ipcx::uct {

// Opens a probe's memory domain, or with Offer::nothing one that has no transport. It may throw
// std::bad_alloc.
uct_md_h open_probe_md(layout::Component& component, Offer offer);

// Returns the transport for Offer::probe or for Offer::copy_probe.
layout::Transport make_probe_transport(Offer probe);

} // namespace ipcx::uct
