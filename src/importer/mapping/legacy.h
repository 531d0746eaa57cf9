#pragma once

#include "importer/mapping/mapping.h"
#include "rkey/packed_rkey.h"

namespace ipcx::importer {

// Opens the handle once for each device that asks for it.
std::unique_ptr<Mapping> map_legacy(const PackedRkey& key);

} // namespace ipcx::importer
