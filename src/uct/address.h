// How peers find out whether they can reach each other.
#pragma once

#include "channel/identity.h"
#include "uct/ucx.h"

namespace ipcx::uct {

inline constexpr size_t device_address_size = sizeof(uint64_t);
inline constexpr size_t iface_address_size = 1 + sizeof(channel::Identity); // Version first.

void write_device_address(void* address);
void write_iface_address(const channel::Identity& self, void* address);

// Null if the peer can be reached, or else the reason.
const char* why_unreachable(const channel::Identity& self, const layout::AddressParams& peer);

channel::Identity identity_in(const void* iface_address);

} // namespace ipcx::uct
