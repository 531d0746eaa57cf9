// Asks NVML, NVIDIA's management library, for facts about a GPU that the driver does not give. The
// GPU need not be visible to this process. The first call loads the library. Each function throws
// if the library is missing or does not support the query.
#pragma once

#include "cuda/device.h"

#include <chrono>

namespace ipcx::cuda::nvml {

using WallTime = std::chrono::system_clock::time_point;

// Returns the number of GPUs in the host, whatever CUDA_VISIBLE_DEVICES says.
unsigned gpu_count();

// Returns how many bytes are free on the GPU.
uint64_t free_memory(const Uuid& gpu);

// Returns the link from `gpu` to `peer`: NVLink if that joins the two GPUs, and PCIe otherwise.
// Without a `peer`, the link is NVLink if the GPU has any. A `peer` that is all zeros, or is `gpu`
// itself, stands for the host.
Link link_between(const Uuid& gpu, const std::optional<Uuid>& peer);

// Whether a process has run kernels on a GPU. NVML attributes the driver's own work, such as
// unmapping, to the process that last ran on the GPU, so a process that counts as busy may in fact
// be idle.
enum class Activity : uint8_t { idle, not_yet_sampled, busy };

// Reports whether this process's kernels have run on the GPU since the given time. NVML samples a
// few times a second, so it misses a kernel that has just begun. Under MPS or in a container, the
// kernels of any process count as this process's.
Activity activity_since(const Device& gpu, WallTime since);

} // namespace ipcx::cuda::nvml
