#include "uct/address.h"

#include "rkey/packed_rkey.h"

#include <sys/stat.h>

#include <cstring>

namespace ipcx::uct {
namespace {

// Not UCX's own id of the host: where ipcx goes by the name cuda_ipc, a peer's built-in transport
// reads this address, and must take it for another host's.
uint64_t host_mark()
{
    static const uint64_t mark = mix(ucx.ucs_get_system_id() ^ 0x69706378);
    return mark;
}

uint64_t pid_namespace()
{
    static const uint64_t inode = [] {
        struct stat link {};
        return stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
    }();
    return inode;
}

} // namespace

void write_device_address(Device device, void* address)
{
    const uint64_t mark = host_mark() + static_cast<uint64_t>(device) +
                          (device == Device::host ? mix(pid_namespace()) : 0);
    std::memcpy(address, &mark, sizeof(mark));
}

void write_iface_address(const channel::Identity& self, void* address)
{
    auto* const bytes = static_cast<uint8_t*>(address);
    bytes[0] = key_version;
    std::memcpy(bytes + 1, self.data(), sizeof(self));
}

const char* why_foreign(Device device, const layout::AddressParams& peer)
{
    using Params = layout::AddressParams;
    if ((peer.field_mask & Params::has_device_addr) == 0 || peer.device_addr == nullptr ||
        (peer.field_mask & Params::has_iface_addr) == 0 || peer.iface_addr == nullptr) {
        return "the address is incomplete";
    }
    // In this order: another transport's or version's address may be shorter than ours.
    std::array<std::byte, device_address_size> own{};
    write_device_address(device, own.data());
    if (std::memcmp(peer.device_addr, own.data(), own.size()) != 0) {
        return "another host or device, or a peer without ipcx";
    }
    if (*reinterpret_cast<const uint8_t*>(peer.iface_addr) != key_version) {
        return "another version of ipcx";
    }
    return nullptr;
}

channel::Identity identity_in(const void* iface_address)
{
    channel::Identity identity{};
    std::memcpy(identity.data(), static_cast<const uint8_t*>(iface_address) + 1, sizeof(identity));
    return identity;
}

} // namespace ipcx::uct
