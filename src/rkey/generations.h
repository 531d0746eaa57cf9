// An owner counts, in shared memory, how often it has unmapped pages of each range that has
// standing keys. The count is the range's generation, and it has risen by the time that cuMemUnmap
// returns.
//
// An importer compares it before each transfer. The owner's notice of the unmap is not enough,
// since the owner does not wait for an importer that is stopped, and that importer may then post a
// transfer before it reads the notice.
#pragma once

#include "util/shared_memory.h"

#include <array>
#include <atomic>
#include <cstdint>

namespace ipcx {

struct GenerationsLayout {
    // Where two ranges share a count, an unmap in one makes importers look at the other again.
    std::atomic<uint64_t>& of(uint64_t user_mapping)
    {
        return counts[user_mapping % counts.size()];
    }

    std::array<std::atomic<uint64_t>, 512> counts;
};

using Generations = SharedMemory<GenerationsLayout>;

} // namespace ipcx
