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
    bool has_nvlink_to_host = false; // As a GPU beside a Grace processor has.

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

// The way from one GPU to another, or to the host.
struct Link {
    double bytes_per_second = 0; // What a copy reaches.
    bool is_nvlink = false;
    // False if the two GPUs have no peer access, or a cgroup shuts the peer out.
    bool is_open = true;
};

// The link from this device to the GPU of that number (see `number_of`), or without a number its
// fastest link to any GPU. Gives nothing if NVML does not say. It is asked once for each.
std::optional<Link> link_between(int device, std::optional<unsigned> peer = std::nullopt) noexcept;

// Also counts the GPUs that this process does not see.
bool host_has_several_gpus();

bool can_access_peer(int device, int peer);

// Its ordinal. GPUs that this process does not see get the numbers after those.
unsigned number_of(const Uuid& gpu);

} // namespace ipcx::cuda
