// The Unix socket calls on which the control channel is built. None of these functions blocks.
//
// A process's socket is named after its identity. The socket lies in `directory`, or in Linux's
// abstract socket namespace if `directory` is empty.
#pragma once

#include "channel/identity.h"
#include "util/descriptor.h"

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace ipcx::channel {

// `listen_as` opens the listening socket of the process `identity`, and `connect_to` connects to
// that socket. Both functions throw if they fail, and `connect_to` also throws if another user's
// process is listening.
Descriptor listen_as(const Identity& identity, const std::string& directory);
Descriptor connect_to(const Identity& identity, const std::string& directory);

// Removes the file of a listening socket. A socket in the abstract namespace has no file.
void remove_socket_file(const Identity& identity, const std::string& directory) noexcept;

// Whether the process at the other end of the socket has this process's effective user id.
bool is_same_user(const Descriptor& socket);

// Whether a signal or a debugger has stopped the process at the other end of the socket. Returns
// false if /proc does not show that process.
bool is_peer_stopped(const Descriptor& socket) noexcept;

// The outcome of sending or receiving one datagram.
enum class Io { done, would_block, closed, failed };

Io send_datagram(const Descriptor& socket, std::span<const std::byte> bytes,
                 std::span<const Descriptor> descriptors) noexcept;

// Receives one datagram into `buffer`, and shortens `buffer` to the datagram's length. If this
// process has run out of descriptors, `descriptors` gets fewer than the peer sent.
Io receive_datagram(const Descriptor& socket, std::span<std::byte>& buffer,
                    std::vector<Descriptor>& descriptors);

} // namespace ipcx::channel
