// The Unix sockets under the control channel. None of these calls blocks.
#pragma once

#include "channel/identity.h"
#include "util/descriptor.h"

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace ipcx::channel {

// An empty `directory` means the abstract namespace. Both throw if they fail.
Descriptor listen_as(const Identity& identity, const std::string& directory);
Descriptor connect_to(const Identity& identity, const std::string& directory);

void remove_socket_file(const Identity& identity, const std::string& directory) noexcept;

bool is_same_user(const Descriptor& socket);

// Whether a signal or a debugger has stopped the peer. False if that cannot be seen.
bool is_peer_stopped(const Descriptor& socket) noexcept;

enum class Io { done, would_block, closed, failed };

Io send_datagram(const Descriptor& socket, std::span<const std::byte> bytes,
                 std::span<const Descriptor> descriptors) noexcept;

// Shortens `buffer` to the datagram. If this process has no descriptors left, fewer arrive than
// were sent.
Io receive_datagram(const Descriptor& socket, std::span<std::byte>& buffer,
                    std::vector<Descriptor>& descriptors);

} // namespace ipcx::channel
