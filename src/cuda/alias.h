// A process may map one VMM chunk at several addresses, which then hide that two transfers touch
// the same bytes.
#pragma once

#include "cuda/allocation.h"

namespace ipcx::cuda {

// Whether an earlier call has seen this chunk at another address, where it still is. So of two
// addresses in use, at least one is an alias. For any thread.
bool is_alias(const Allocation& allocation);

} // namespace ipcx::cuda
