// Lets what the driver has said of VMM chunks be kept from one transfer to the next.
#pragma once

#include <atomic>
#include <cstdint>

namespace ipcx::cuda {

// Rises after each unmap, change of access and end of a context. Zero until every stand-in is in
// place.
inline std::atomic<uint64_t> remap_count{0};

inline void note_remapping()
{
    if (remap_count != 0) {
        ++remap_count;
    }
}

} // namespace ipcx::cuda
