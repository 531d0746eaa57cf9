#pragma once

#include "memory/key.h"
#include "memory/mapping.h"

namespace ipcx::memory {

// Opens the handle once for each device that asks for it.
std::unique_ptr<Mapping> map_legacy(const Key& key);

} // namespace ipcx::memory
