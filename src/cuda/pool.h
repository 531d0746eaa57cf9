// The exporter's side of memory pools, which are shared once, and of their allocations, which are
// shared one by one.
#pragma once

#include "cuda/allocation.h"

namespace ipcx::cuda {

Shareable export_pool(CUmemoryPool pool, ShareableType type);
Blob export_pool_pointer(const Allocation& allocation);

} // namespace ipcx::cuda
