// A short copy from host memory to this process's GPU memory, which waits for no time slice.
#pragma once

#include "copy/contexts.h"

namespace ipcx::copy {

// Returns true once the bytes have landed. Otherwise no copy is running, and the caller has to make
// it. For any thread.
bool land_eagerly(Contexts& contexts, uint64_t to, std::span<const std::byte> bytes) noexcept;

} // namespace ipcx::copy
