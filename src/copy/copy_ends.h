// Finds out where the two buffers of a transfer lie, and therefore who can copy between them.
#pragma once

#include "copy/route.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::copy {

// Describes the two buffers of a transfer, for choose_route and for the ops that are made of it.
struct CopyEnds {
    // The context that makes the copy. Empty if a proxy has to make it.
    std::optional<cuda::Context> context;
    // The buffer that is in this process's host memory if there is one, and otherwise the local
    // buffer.
    LocalRange one;
    // The buffer that `one` does not describe.
    OtherSide other{};
    // Added to an address of the remote memory's owner, this offset gives the address in this
    // process.
    uint64_t remote_to_mapped = 0;
    // The remote addresses for which this description is valid.
    Span checked;
    // A value that is equal for two transfers between the same two allocations.
    uint64_t allocations = 0;
    // True if a buffer in this process's own memory is also mapped at another address.
    bool is_alias = false;
};

// Describes the transfer between `remote` and the local buffer that begins at `local_start`.
// `local` must contain that buffer, and `rkey` must have passed its check of `remote`. Throws if
// the memory cannot be reached.
CopyEnds copy_ends_of(const LocalRange& local, uint64_t local_start,
                      const importer::UnpackedRkey& rkey, Span remote, LocalRanges& ranges);

} // namespace ipcx::copy
