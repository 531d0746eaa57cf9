// What ipcx learns from the other transports of a worker. UCP tells no transport about them, so
// ipcx stands in for the call that opens their ifaces.
#pragma once

namespace ipcx::uct {

// Once, before any iface is opened.
void watch_neighbours();

// Whether a transport for shared memory, or UCX's `self`, has made an endpoint on this thread since
// the last call. UCP connects an endpoint's lanes one after another, beginning with the one for its
// own messages.
bool has_just_connected_shared_memory();

// UCP prices some of an endpoint's protocols before it connects the lanes, and those by its own
// messages before those by a put. The second call says whether it has priced such a transport on
// this thread since the first.
void note_lane_selection();
bool has_priced_shared_memory();

} // namespace ipcx::uct
