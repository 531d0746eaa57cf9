// The simulated hardware, as the environment describes it. A "device" is the machine's own index of
// a GPU throughout simcuda; an "ordinal" is its index after CUDA_VISIBLE_DEVICES.
//
// cuInit reads CUDA_VISIBLE_DEVICES and these. A LIST is all, none, or devices such as 0,2.
// - SIMCUDA_MACHINE (default): processes with another name are on another host.
// - SIMCUDA_DEVICES (1), up to 16, and SIMCUDA_MEMORY (16G) for each, in M or G.
// - SIMCUDA_POOLS, SIMCUDA_VMM (all): a LIST of the devices that have them.
// - SIMCUDA_FABRIC (none): a LIST of those with an IMEX channel. The others answer NOT_PERMITTED.
// - SIMCUDA_PEERS (all): groups that reach each other, such as 0,1/2,3.
// - SIMCUDA_SHUT_OUT (none): a LIST of those that a cgroup denies this process. It cannot import
//   from them, as it can from those that CUDA_VISIBLE_DEVICES hides.
// - SIMCUDA_LINKS (pcie): what NVML reports: pcie, nvlink, or a LIST of those that NVLink joins.
// - SIMCUDA_MPS (0): with 1, NVML charges the process's kernels to another pid, as to an MPS
// server.
// - SIMCUDA_LATENCY_US (20): the least time from submitting work to its start.
// - SIMCUDA_FAULTS: with commas between them, CALL:RESULT, CALL:RESULT:N for the Nth time, or
//   CALL:RESULT:N+ from then on. * is any call.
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
    DeviceSet shut_out;
    DeviceSet with_nvlink;
    bool has_mps = false;
    std::vector<int> visible; // Devices by ordinal.
    std::chrono::microseconds latency{20};
    std::vector<NamedFault> faults;

    // Throws std::invalid_argument, which names the variable.
    static Settings from_environment();

    bool can_reach(int device, int peer) const;
    CUuuid uuid(int device) const;
};

} // namespace simcuda
