// What only NVML knows about a GPU, also one that this process does not see. The first call loads
// the library. Each throws if there is none, or if it does not support the question.
#pragma once

#include "cuda/device.h"

#include <chrono>

namespace ipcx::cuda::nvml {

using WallTime = std::chrono::system_clock::time_point;

// Of the host, whatever CUDA_VISIBLE_DEVICES says.
unsigned gpu_count();

uint64_t free_memory(const Uuid& gpu);

// By NVLink if the two GPUs have that between them, and else by PCIe. Without a peer, by NVLink if
// the GPU has any.
Link link_between(const Uuid& gpu, const std::optional<Uuid>& peer);

// NVML charges the driver's own work, such as unmapping, to the process that last ran on the GPU.
// So a process that counts as busy may in fact be idle.
enum class Activity : uint8_t { idle, not_yet_sampled, busy };

// Whether this process's kernels have run. NVML samples a few times a second, so it misses a kernel
// that has just begun. Under MPS or in a container, any process's kernels count as this one's.
Activity activity_since(const Device& gpu, WallTime since);

} // namespace ipcx::cuda::nvml
