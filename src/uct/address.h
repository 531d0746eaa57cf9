// How peers find out whether they can reach each other.
#pragma once

#include "channel/identity.h"
#include "uct/device.h"
#include "uct/ucx.h"

namespace ipcx::uct {

inline constexpr size_t device_address_size = sizeof(uint64_t);
inline constexpr size_t iface_address_size = 1 + sizeof(channel::Identity); // Version first.

void write_device_address(Device device, void* address);
void write_iface_address(const channel::Identity& self, void* address);

// Null if the address is of the same device of this version of ipcx on this host, or else the
// reason.
const char* why_foreign(Device device, const layout::AddressParams& peer);

channel::Identity identity_in(const void* iface_address);

} // namespace ipcx::uct
