// The transport's devices. UCP prices and selects a lane by its device alone, so each sort of
// endpoint that needs other answers has a device of its own.
#pragma once

#include <array>
#include <cstdint>

namespace ipcx::uct {

enum class Device : uint8_t {
    cuda,    // Other processes' GPU memory.
    process, // This process's.
    // Put and get on what UCX classes as host memory, in any process. See HostLane.
    host,     // On the endpoints that cma serves,
    host_net, // and on those that have only a network for it.
    // Carries nothing. UCP keeps a memory domain only if it has a device; see Registrations.
    mappings,
};

// Under any other name than the built-in's, UCP would stripe each message over both transports.
inline constexpr std::array device_names{"cuda", "process", "host", "host_net", "mappings"};

inline bool is_for_host_memory(Device device)
{
    return device >= Device::host;
}

} // namespace ipcx::uct
