// Maps a peer's legacy memory, which comes from cudaMalloc and is shared by a CUDA IPC memory
// handle.
#pragma once

#include "importer/mapping/mapping.h"
#include "rkey/packed_rkey.h"

namespace ipcx::importer {

// Returns a mapping that opens the key's handle once for each device that asks for the memory.
std::unique_ptr<Mapping> map_legacy(const PackedRkey& key);

} // namespace ipcx::importer
