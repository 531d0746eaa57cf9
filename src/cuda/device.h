// The GPUs that this process sees, and the links between GPUs. Within this process a GPU is named
// by its CUDA device ordinal. Between processes it is named by its UUID.
#pragma once

#include "cuda/types.h"

#include <optional>
#include <vector>

namespace ipcx::cuda {

// The fixed properties of one GPU.
struct Device {
    Uuid uuid{};
    int pci_domain = 0;
    int pci_bus = 0;
    int pci_slot = 0;

    // The peak bandwidth of the GPU's memory in bytes a second, or 0 if the driver does not say.
    double memory_bandwidth = 0;

    // True if this process uses the GPU through MPS, or if the driver is too old to say. Under MPS,
    // NVML attributes this process's kernels to the MPS server.
    bool may_use_mps = true;

    // True if NVLink joins the GPU to the CPU, as it does beside a Grace processor.
    bool has_nvlink_to_host = false;

    // Estimates the bytes a second that a copy within the GPU reaches. Such a copy both reads and
    // writes each byte, and achieves most, but not all, of the peak bandwidth.
    [[nodiscard]] double copy_rate() const
    {
        return memory_bandwidth > 0 ? 0.85 * memory_bandwidth / 2 : 100e9;
    }
};

// Returns the visible GPUs, indexed by ordinal. The first call loads the driver. The list is empty
// if there is no driver or no GPU.
const std::vector<Device>& devices();

// Returns whether this process can use a GPU. A forked child cannot, though `devices` still lists
// its parent's GPUs there.
bool has_usable_device();

// Returns the ordinal of the GPU with this UUID, or `no_device` if this process does not see it.
int find_device(const Uuid& uuid);

// The interconnect from one GPU to another GPU, or to the host.
struct Link {
    // An estimate of the rate that a copy over the link reaches.
    double bytes_per_second = 0;

    bool is_nvlink = false;

    // False if the link leads to another GPU, and either the two GPUs have no peer access or a
    // cgroup denies this process that GPU. A link to the host is always open.
    bool is_open = true;
};

// Returns the link from `device` to the GPU whose number is `peer` (see `number_of`). Without a
// `peer`, returns the device's fastest link to any GPU. Returns nothing if NVML does not say. The
// answer for each pair is remembered, so that NVML is not asked again.
std::optional<Link> link_between(int device, std::optional<unsigned> peer = std::nullopt) noexcept;

// Whether the host has more than one GPU, counting those that this process does not see.
bool host_has_several_gpus();

bool can_access_peer(int device, int peer);

// Returns a number that stands for the GPU within this process. A visible GPU's number is its
// ordinal. The GPUs that this process does not see get the numbers after the last ordinal.
unsigned number_of(const Uuid& gpu);

} // namespace ipcx::cuda
