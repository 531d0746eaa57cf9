// Where a transfer's two buffers lie, and so who can copy between them.
#pragma once

#include "copy/route.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::copy {

struct CopyEnds {
    std::optional<cuda::Context> context; // That makes the copy. Without one, a proxy does.
    LocalRange one;                       // The side in host memory, or else the local one.
    OtherSide other{};
    uint64_t remote_to_mapped = 0; // To be added.
    Span checked;                  // The remote addresses for which all this holds.
    uint64_t allocations = 0;      // Equal for two transfers between the same two.
    bool is_alias = false;
};

// The key has passed its check of `remote`, and `local` has the transfer's own buffer, which begins
// at `local_start`. Throws if the memory cannot be reached.
CopyEnds copy_ends_of(const LocalRange& local, uint64_t local_start,
                      const importer::UnpackedRkey& rkey, Span remote, LocalRanges& ranges);

} // namespace ipcx::copy
