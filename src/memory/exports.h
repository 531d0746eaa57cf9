// The owner's answers to an importer's requests.
#pragma once

#include "memory/registration.h"
#include "memory/watchers.h"

namespace ipcx::memory {

// Refuses a caller that does not show a valid secret, and gives only what the grant covers.
void serve_request(const Credentials& credentials, Watchers& watchers,
                   const Watchers::Importer& importer, const peer::Message& request);

} // namespace ipcx::memory
