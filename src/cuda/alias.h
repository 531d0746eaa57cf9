// Detects a VMM chunk that this process has mapped at several addresses. Two transfers can touch
// the same bytes of such a chunk although their addresses do not overlap.
#pragma once

#include "cuda/allocation.h"

namespace ipcx::cuda {

// Whether this function first saw the allocation's chunk at another address, where the chunk is
// still mapped. So if two addresses of one chunk are both passed here, the result is true for at
// least one of them. Any thread may call this function.
bool is_alias(const Allocation& allocation);

} // namespace ipcx::cuda
