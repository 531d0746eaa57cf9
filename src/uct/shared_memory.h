// Learns whether UCP's own messages to a peer go by shared memory. UCP tells no transport, but it
// connects an endpoint's lanes one after another, beginning with the one for those messages.
#pragma once

namespace ipcx::uct {

// Once, before any iface is opened.
void watch_shared_memory_transports();

// Whether one of them has made an endpoint on this thread since the last call.
bool has_just_connected_shared_memory();

} // namespace ipcx::uct
