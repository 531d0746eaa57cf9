#include "channel/socket.h"

#include "channel/message.h"
#include "util/status.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace ipcx::channel {
namespace {

class Address {
public:
    Address(const Identity& identity, const std::string& directory)
    {
        const IdentityText name(identity);
        address_.sun_family = AF_UNIX;
        if (directory.empty()) {
            size_ += 1 + std::snprintf(address_.sun_path + 1, sizeof(address_.sun_path) - 1,
                                       "ipcx-%s", name.c_str());
            return;
        }
        const auto fits = [&](const char* folder) {
            return std::snprintf(address_.sun_path, sizeof(address_.sun_path), "%s/ipcx-%s", folder,
                                 name.c_str()) < static_cast<int>(sizeof(address_.sun_path));
        };
        if (!fits(directory.c_str())) {
            // A socket's path has at most 107 bytes; a descriptor's name is shorter.
            directory_ = Descriptor(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
            if (!directory_) {
                throw system_error(Status::no_channel, "open");
            }
            fits(("/proc/self/fd/" + std::to_string(directory_.get())).c_str());
        }
        size_ = sizeof(address_);
    }

    [[nodiscard]] const sockaddr* get() const
    {
        return reinterpret_cast<const sockaddr*>(&address_);
    }
    [[nodiscard]] socklen_t size() const { return size_; }
    [[nodiscard]] const char* path() const { return address_.sun_path; }

private:
    sockaddr_un address_{};
    socklen_t size_ = offsetof(sockaddr_un, sun_path);
    Descriptor directory_;
};

Descriptor open_socket()
{
    Descriptor opened(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!opened) {
        throw system_error(Status::no_channel, "socket");
    }
    return opened;
}

std::optional<ucred> credentials_of(const Descriptor& socket)
{
    ucred peer{};
    socklen_t size = sizeof(peer);
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0
               ? std::optional(peer)
               : std::nullopt;
}

struct alignas(cmsghdr) ControlBuffer {
    std::array<std::byte, CMSG_SPACE(max_handles * sizeof(int))> bytes{};
};

} // namespace

Descriptor listen_as(const Identity& identity, const std::string& directory)
{
    const Address address(identity, directory);
    Descriptor listener = open_socket();
    // The socket's file takes this mode.
    fchmod(listener.get(), S_IRUSR | S_IWUSR);
    if (bind(listener.get(), address.get(), address.size()) != 0) {
        throw system_error(Status::no_channel, "bind");
    }
    if (listen(listener.get(), SOMAXCONN) != 0) {
        throw system_error(Status::no_channel, "listen");
    }
    return listener;
}

Descriptor connect_to(const Identity& identity, const std::string& directory)
{
    const Address address(identity, directory);
    Descriptor connected = open_socket();
    if (connect(connected.get(), address.get(), address.size()) != 0) {
        throw system_error(Status::no_channel, "connect");
    }
    if (!is_same_user(connected)) {
        throw Error(Status::no_channel, "%s", describe(Refusal::other_user));
    }
    return connected;
}

void remove_socket_file(const Identity& identity, const std::string& directory) noexcept
{
    try {
        if (!directory.empty()) {
            unlink(Address(identity, directory).path());
        }
    } catch (...) { // NOLINT(bugprone-empty-catch): the directory has gone, and the file with it.
    }
}

bool is_same_user(const Descriptor& socket)
{
    const std::optional<ucred> peer = credentials_of(socket);
    return peer && peer->uid == geteuid();
}

bool is_peer_stopped(const Descriptor& socket) noexcept
{
    std::array<char, 128> text{};
    (void)std::snprintf(text.data(), text.size(), "/proc/%d/stat",
                        credentials_of(socket).value_or(ucred{}).pid);
    const Descriptor file(open(text.data(), O_RDONLY | O_CLOEXEC));
    const ssize_t size = file ? read(file.get(), text.data(), text.size()) : 0;
    // The state follows the program's name, which stands in parentheses.
    const std::string_view line(text.data(), std::max<ssize_t>(size, 0));
    const std::string_view state = line.substr(std::min(line.rfind(')'), line.size()));
    return state.starts_with(") T") || state.starts_with(") t");
}

Io send_datagram(const Descriptor& socket, std::span<const std::byte> bytes,
                 std::span<const Descriptor> descriptors) noexcept
{
    iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
    ControlBuffer control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (descriptors.size() > max_handles) {
        return Io::failed;
    }
    if (!descriptors.empty()) {
        message.msg_control = control.bytes.data();
        message.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
        cmsghdr* rights = CMSG_FIRSTHDR(&message);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
        for (size_t i = 0; i < descriptors.size(); ++i) {
            const int number = descriptors[i].get();
            std::memcpy(CMSG_DATA(rights) + i * sizeof(int), &number, sizeof(int));
        }
    }
    if (sendmsg(socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0) {
        return Io::done;
    }
    if (errno == EAGAIN || errno == EINTR) {
        return Io::would_block;
    }
    return errno == EPIPE || errno == ECONNRESET ? Io::closed : Io::failed;
}

Io receive_datagram(const Descriptor& socket, std::span<std::byte>& buffer,
                    std::vector<Descriptor>& descriptors)
{
    // Reserved first: once descriptors have arrived, nothing may throw.
    descriptors.reserve(max_handles);

    iovec data{buffer.data(), buffer.size()};
    ControlBuffer control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes.data();
    message.msg_controllen = control.bytes.size();
    const ssize_t size = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (size < 0) {
        // A reset is reported once, ahead of what the peer sent before it closed.
        return errno == EAGAIN || errno == EINTR || errno == ECONNRESET ? Io::would_block
                                                                        : Io::failed;
    }

    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
            int number = -1;
            std::memcpy(&number, CMSG_DATA(rights) + at, sizeof(int));
            descriptors.emplace_back(number);
        }
    }
    if ((message.msg_flags & MSG_TRUNC) != 0) {
        return Io::failed;
    }
    buffer = buffer.first(static_cast<size_t>(size));
    return size == 0 ? Io::closed : Io::done;
}

} // namespace ipcx::channel
