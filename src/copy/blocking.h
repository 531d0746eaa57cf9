// Makes the copies that bypass the queue, because their caller in UCX needs the bytes in place when
// the call returns. Any thread may call these functions.
#pragma once

#include "copy/contexts.h"

namespace ipcx::copy {

// Copies a short buffer from host memory to this process's GPU memory, without waiting for the
// process's time slice on the GPU. Returns true once the bytes have landed. If it returns false, no
// copy is running, and the caller has to make the copy itself.
bool land_eagerly(Contexts& contexts, uint64_t to, std::span<const std::byte> bytes) noexcept;

// Has the driver copy between local GPU memory and a peer's memory that is mapped at `mapped`, and
// waits for the copy. Throws if the copy fails.
void copy_and_wait(Contexts& contexts, Direction direction, Span local, uint64_t mapped);

} // namespace ipcx::copy
