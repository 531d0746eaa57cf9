// The exporter's answers to an importer's requests.
#pragma once

#include "exporter/memh.h"
#include "exporter/subscribers.h"
#include "exporter/vmm_ranges.h"

namespace ipcx::exporter {

// Refuses a caller that does not show a valid MAC, and gives only what the token covers.
void serve_request(const Credentials& credentials, Subscribers& subscribers, VmmRanges& vmm_ranges,
                   const Subscribers::Importer& importer, const channel::Message& request);

} // namespace ipcx::exporter
