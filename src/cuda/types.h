// Plain values that cross the boundary to the driver.
#pragma once

#include "util/descriptor.h"

#include <cuda.h>

#include <array>
#include <cstdint>

namespace ipcx::cuda {

inline constexpr int no_device = -1;
inline constexpr int max_devices = 64;

using Uuid = std::array<uint8_t, 16>;

// A legacy handle, a fabric handle or a pool pointer's export data.
using Blob = std::array<uint8_t, 64>;

enum class ShareableType : uint8_t { none, descriptor, fabric };

// A VMM chunk or a pool on its way to another process.
struct Shareable {
    ShareableType type = ShareableType::none;
    Descriptor descriptor;
    Blob fabric{};
};

} // namespace ipcx::cuda
