#pragma once

#include "memory/mapping.h"
#include "memory/owner_link.h"

namespace ipcx::memory {

// Maps `chunks` side by side in a reservation of just their size. `handles` has an entry for each:
// the handle that another mapping already has, or null for one to be fetched from the owner.
std::unique_ptr<Mapping> map_vmm(OwnerLink& owner, const std::vector<Item>& chunks,
                                 std::vector<std::shared_ptr<cuda::ChunkHandle>> handles);

} // namespace ipcx::memory
