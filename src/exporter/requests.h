// The exporter's answers to an importer's requests on the control channel.
#pragma once

#include "exporter/memh.h"
#include "exporter/subscribers.h"
#include "exporter/vmm_ranges.h"

namespace ipcx::exporter {

// Performs one request and replies to it. An importer whose token has no valid MAC is refused, and
// any other gets only what its token covers. A request about the range of a standing key shows the
// secret id of the user mapping in place of a MAC.
void serve_request(const Credentials& credentials, Subscribers& subscribers, VmmRanges& vmm_ranges,
                   const Subscribers::Importer& importer, const channel::Message& request);

} // namespace ipcx::exporter
