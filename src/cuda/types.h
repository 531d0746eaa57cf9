// The value types in which the rest of ipcx holds the driver's device ids and memory handles.
#pragma once

#include "util/descriptor.h"

#include <cuda.h>

#include <array>
#include <cstdint>

namespace ipcx::cuda {

// Stands in the place of a device ordinal where there is no GPU, or none that this process sees.
inline constexpr int no_device = -1;

inline constexpr int max_devices = 64;

using Uuid = std::array<uint8_t, 16>;

// 64 opaque bytes from the driver: a legacy IPC handle, a fabric handle, or the export data of an
// allocation from a pool.
using Blob = std::array<uint8_t, 64>;

// The form in which a VMM chunk or a pool is exported: a POSIX file descriptor or a fabric handle.
// `none` means that the memory cannot be exported.
enum class ShareableType : uint8_t { none, descriptor, fabric };

// The handle by which a VMM chunk or a pool passes to another process. `type` says which of the
// other two members holds the handle.
struct Shareable {
    ShareableType type = ShareableType::none;
    Descriptor descriptor;
    Blob fabric{};
};

} // namespace ipcx::cuda
