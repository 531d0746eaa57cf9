// Copies that pass no queue, because their caller in UCX needs the bytes in place when it returns.
// For any thread.
#pragma once

#include "copy/contexts.h"

namespace ipcx::copy {

// A short copy from host memory to this process's GPU memory, which waits for no time slice.
// Returns true once the bytes have landed. Otherwise no copy is running, and the caller has to make
// it.
bool land_eagerly(Contexts& contexts, uint64_t to, std::span<const std::byte> bytes) noexcept;

// A driver copy between local GPU memory and a peer's memory that is mapped at `mapped`. Throws if
// it fails.
void copy_and_wait(Contexts& contexts, Direction direction, Span local, uint64_t mapped);

} // namespace ipcx::copy
