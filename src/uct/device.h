// The transport's devices. UCP prices and selects a lane by its device alone, so each sort of
// endpoint that needs other answers has a device of its own.
#pragma once

#include <array>
#include <cstdint>

namespace ipcx::uct {

enum class Device : uint8_t {
    cuda,     // Reaches the GPU memory of other processes.
    process,  // Reaches the GPU memory of this process.
    host,     // Reaches host memory, for put and get, on the endpoints that cma serves.
    host_net, // Reaches host memory, for put and get, on the other endpoints. See uct/host_lane.h.
    // Carries nothing. Its memory domain exists to see each ucp_mem_map and ucp_mem_unmap, and UCP
    // keeps a memory domain only if it has a device.
    mappings,
};

// The first device has the same name as the device of the built-in, which is UCX's own cuda_ipc.
// Under any other name, UCP would stripe each message over both transports.
inline constexpr std::array device_names{"cuda", "process", "host", "host_net", "mappings"};

inline bool is_for_host_memory(Device device)
{
    return device >= Device::host;
}

} // namespace ipcx::uct
