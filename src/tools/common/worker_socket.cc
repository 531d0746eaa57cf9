#include "tools/common/worker_socket.h"

#include <cerrno>
#include <cstring>
#include <sys/socket.h>
#include <unistd.h>

namespace ipcx::tools {
namespace {

// The longest text is a UCP address, which has a few hundred bytes for each network device.
constexpr size_t max_packet_size = 64 << 10;

} // namespace

WorkerSocket::~WorkerSocket()
{
    close(descriptor_);
}

void WorkerSocket::hang_up() const
{
    shutdown(descriptor_, SHUT_WR);
}

void WorkerSocket::send_packet(const void* header, size_t header_size,
                               const std::string& text) const
{
    const std::string packet = std::string(static_cast<const char*>(header), header_size) + text;
    if (packet.size() > max_packet_size) {
        throw std::length_error("a message between the tool's processes is too long");
    }
    while (::send(descriptor_, packet.data(), packet.size(), MSG_NOSIGNAL) < 0 && errno == EINTR) {
    }
}

bool WorkerSocket::receive_packet(void* header, size_t header_size, std::string& text) const
{
    std::string packet(max_packet_size, '\0');
    ssize_t length = 0;
    do {
        length = recv(descriptor_, packet.data(), packet.size(), 0);
    } while (length < 0 && errno == EINTR);
    if (length < static_cast<ssize_t>(header_size)) {
        return false;
    }
    std::memcpy(header, packet.data(), header_size);
    text = packet.substr(header_size, static_cast<size_t>(length) - header_size);
    return true;
}

} // namespace ipcx::tools
