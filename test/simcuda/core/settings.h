// The simulated hardware, as the environment describes it. A "device" is the machine's own index of
// a GPU throughout simcuda; an "ordinal" is its index after CUDA_VISIBLE_DEVICES.
#pragma once

#include "simcuda/control.h"

#include <bitset>
#include <chrono>
#include <string>
#include <vector>

namespace simcuda {

using DeviceSet = std::bitset<max_devices>;

inline constexpr size_t granule = size_t{2} << 20;
inline constexpr int sm_count = 8;
inline constexpr int threads_per_sm = 2048;
inline constexpr int max_threads_per_block = 1024;

constexpr size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

std::string uuid_text(const CUuuid& uuid);

struct NamedFault {
    std::string call; // Empty for every call.
    Fault fault;
};

struct Settings {
    std::string machine = "default";
    int device_count = 1;
    size_t device_memory = size_t{16} << 30;
    DeviceSet with_pools;
    DeviceSet with_vmm;
    DeviceSet with_fabric;
    std::vector<DeviceSet> peer_groups;
    bool has_nvlink = false;
    std::vector<int> visible; // Devices by ordinal.
    std::chrono::microseconds latency{20};
    std::vector<NamedFault> faults;

    // Throws std::invalid_argument, which names the variable.
    static Settings from_environment();

    bool can_reach(int device, int peer) const;
    CUuuid uuid(int device) const;
};

} // namespace simcuda
