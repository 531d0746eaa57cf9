// Exports memory from stream-ordered memory pools. An importer needs two things: a handle of the
// pool, which is shared once, and the export data of each allocation that it uses.
#pragma once

#include "cuda/allocation.h"

namespace ipcx::cuda {

// Returns a shareable handle of the pool. Throws if the driver refuses.
Shareable export_pool(CUmemoryPool pool, ShareableType type);

// Returns the export data (CUmemPoolPtrExportData) of one allocation from a pool. Throws if the
// driver refuses.
Blob export_pool_pointer(const Allocation& allocation);

} // namespace ipcx::cuda
