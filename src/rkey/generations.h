// Lets an importer see, without asking, that the chunks behind a standing key (see packed_rkey.h)
// have changed.
//
// An owner counts, in shared memory, how often it has unmapped chunks in each range that has
// standing keys. The count is the range's "generation", and it has risen by the time that
// cuMemUnmap returns.
//
// Before each transfer, an importer compares the generation with the one in its key. The owner also
// reports the unmap in a message on the control channel, but that is not enough. The owner does not
// wait for an importer that a signal or a debugger has stopped, and that importer may later post a
// transfer before it reads the message.
#pragma once

#include "util/shared_memory.h"

#include <array>
#include <atomic>
#include <cstdint>

namespace ipcx {

// The contents of the shared memory in which one owner keeps the generations of all its ranges.
struct GenerationsLayout {
    // Returns the generation of the range whose user mapping has that id. Two ranges may share a
    // count. An unmap in one of them then makes importers look at the other again too.
    std::atomic<uint64_t>& of(uint64_t user_mapping)
    {
        return counts[user_mapping % counts.size()];
    }

    std::array<std::atomic<uint64_t>, 512> counts;
};

using Generations = SharedMemory<GenerationsLayout>;

} // namespace ipcx
