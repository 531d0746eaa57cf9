// The GPUs that this process sees. A device is its ordinal here and its UUID to other processes.
#pragma once

#include "cuda/types.h"

#include <optional>
#include <vector>

namespace ipcx::cuda {

struct Device {
    Uuid uuid{};
    int pci_domain = 0;
    int pci_bus = 0;
    int pci_slot = 0;
    double memory_bandwidth = 0; // Bytes a second; 0 if the driver does not say.
    // Under MPS, NVML charges this process's kernels to the server. True also if the driver is too
    // old to say.
    bool may_use_mps = true;

    // What a copy within the GPU reaches: it reads and writes each byte, at most of the peak.
    [[nodiscard]] double copy_rate() const
    {
        return memory_bandwidth > 0 ? 0.85 * memory_bandwidth / 2 : 100e9;
    }
};

// The first call loads the driver. Empty if there is no driver or no GPU.
const std::vector<Device>& devices();

// `no_device` if this process does not see it.
int find_device(const Uuid& uuid);

// What a copy from this device to another GPU reaches, in bytes a second, or nothing if NVML does
// not say. Asked once.
std::optional<double> link_bandwidth(int device);

// Also counts the GPUs that this process does not see.
bool host_has_several_gpus();

bool can_access_peer(int device, int peer);

// Its ordinal. GPUs that this process does not see get the numbers after those.
unsigned number_of(const Uuid& gpu);

} // namespace ipcx::cuda
