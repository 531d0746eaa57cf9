// The addresses that UCP exchanges for ipcx, from which peers learn whether they can reach each
// other. An iface's address is a version and then the identity of its process's control channel,
// which is the socket by which ipcx exchanges its own messages with other processes.
#pragma once

#include "channel/identity.h"
#include "compat/ucx.h"
#include "uct/device.h"

namespace ipcx::uct {

inline constexpr size_t device_address_size = sizeof(uint64_t);
inline constexpr size_t iface_address_size = 1 + sizeof(channel::Identity);

void write_device_address(Device device, void* address);
void write_iface_address(const channel::Identity& self, void* address);

// Returns null if `peer` is the address of the same device, of this version of ipcx and on this
// host. For Device::host, the peer must also be in this pid namespace. Otherwise the result says
// what differs.
const char* why_foreign(Device device, const layout::AddressParams& peer);

channel::Identity identity_in(const void* iface_address);

} // namespace ipcx::uct
