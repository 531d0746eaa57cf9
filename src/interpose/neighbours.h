// Tells ipcx about its neighbours, which are the other transports of a worker. A transport's prices
// are the estimates of its speed that it gives UCP. ipcx's prices depend on its neighbours, and UCP
// tells no transport about the others. So ipcx hooks the call that opens their ifaces.
#pragma once

#include "compat/ucx.h"

namespace ipcx::interpose {

// An iface that another transport has just opened.
struct NeighbourIface {
    uct_worker_h worker;
    uct_iface_h iface;
    ucs_sys_device_t device;
    bool is_cuda_copy;
};

// Has `on_opened` called for each iface that a neighbour opens, except for the ifaces of UCX's own
// cuda_ipc. This is to be called once, before any iface is opened. `on_opened` may throw.
void watch_neighbours(void (*on_opened)(const NeighbourIface&));

// Whether a transport for shared memory, or UCX's `self`, has made an endpoint on this thread since
// the last call of this function. UCP connects an endpoint's lanes one after another, beginning
// with the lane for its own messages. So when ipcx's lane is connected, the answer says whether
// those messages go by shared memory.
bool has_just_connected_shared_memory();

// To be called when UCP asks whether ipcx reaches a peer, which begins its work on an endpoint.
void note_lane_selection();

// Whether UCP has asked for the price of a shared-memory transport on this thread, since the last
// `note_lane_selection`. UCP prices some protocols before it connects the lanes, and prices those
// that use its own messages before those that use a put. So when UCP asks ipcx for the price of a
// put, the answer of this function says whether those messages go by shared memory.
bool has_priced_shared_memory();

} // namespace ipcx::interpose
