#include "gtest/support/link.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace ipcx::test {
namespace {

template <typename Call>
size_t transfer(const char* name, Call call)
{
    ssize_t moved = call();
    while (moved < 0 && errno == EINTR) {
        moved = call();
    }
    if (moved == 0 || (moved < 0 && (errno == EPIPE || errno == ECONNRESET))) {
        throw LinkClosed();
    }
    return static_cast<size_t>(checked(moved, name));
}

struct DescriptorMessage {
    char byte = 0;
    iovec data{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

} // namespace

std::pair<Link, Link> Link::make_pair()
{
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    return {Link(ends[0]), Link(ends[1])};
}

void Link::write(const void* data, size_t size) const
{
    const auto* bytes = static_cast<const char*>(data);
    for (size_t done = 0; done < size;) {
        done +=
            transfer("send", [&] { return send(fd(), bytes + done, size - done, MSG_NOSIGNAL); });
    }
}

void Link::read(void* data, size_t size) const
{
    auto* bytes = static_cast<char*>(data);
    for (size_t done = 0; done < size;) {
        done += transfer("recv", [&] { return recv(fd(), bytes + done, size - done, 0); });
    }
}

void Link::write_descriptor(int passed) const
{
    DescriptorMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(passed));
    std::memcpy(CMSG_DATA(rights), &passed, sizeof(passed));
    transfer("sendmsg", [&] { return sendmsg(fd(), &message.header, MSG_NOSIGNAL); });
}

Descriptor Link::read_descriptor() const
{
    DescriptorMessage message;
    transfer("recvmsg", [&] { return recvmsg(fd(), &message.header, MSG_CMSG_CLOEXEC); });
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
        throw std::runtime_error("expected a descriptor, but none arrived");
    }
    int passed = -1;
    std::memcpy(&passed, CMSG_DATA(rights), sizeof(passed));
    return Descriptor(passed);
}

} // namespace ipcx::test
