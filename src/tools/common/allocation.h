// Each kind of GPU memory, in the calling thread's context. The cleanup frees it.
#pragma once

#include "tools/common/cleanup.h"
#include "tools/common/driver.h"

namespace ipcx::tools {

enum class Export : uint8_t { none, by_descriptor };
enum class Location : uint8_t { device, host }; // Either way, only the device gets access.

CUdeviceptr allocate_device(uint64_t size, Cleanup& cleanup);
CUdeviceptr allocate_managed(uint64_t size, Cleanup& cleanup);
CUdeviceptr allocate_pinned(uint64_t size, Cleanup& cleanup);
CUdeviceptr allocate_virtual(uint64_t size, uint64_t chunk_size, Export exported, Cleanup& cleanup,
                             Location location = Location::device);

// With Export::none, from the default pool.
CUdeviceptr allocate_from_pool(uint64_t size, Export exported, Cleanup& cleanup);

} // namespace ipcx::tools
