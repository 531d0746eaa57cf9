// Allocates each kind of CUDA memory in the calling thread's context. Each function adds the steps
// that free the memory to its `cleanup` argument.
#pragma once

#include "tools/common/cleanup.h"
#include "tools/common/driver.h"

namespace ipcx::tools {

enum class Export : uint8_t { none, by_descriptor };
// Where VMM memory lies. In both locations it is mapped for the device alone, not for the CPU.
enum class Location : uint8_t { device, host };

CUdeviceptr allocate_device(uint64_t size, Cleanup& cleanup);
CUdeviceptr allocate_managed(uint64_t size, Cleanup& cleanup);
CUdeviceptr allocate_pinned(uint64_t size, Cleanup& cleanup);
CUdeviceptr allocate_virtual(uint64_t size, uint64_t chunk_size, Export exported, Cleanup& cleanup,
                             Location location = Location::device);

// Allocates from the default pool with Export::none, and otherwise from a new exportable pool.
CUdeviceptr allocate_from_pool(uint64_t size, Export exported, Cleanup& cleanup);

} // namespace ipcx::tools
