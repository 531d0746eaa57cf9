// Checks which memory a key may reach when the memory is copied at its owner's own addresses, so
// that no import keeps it alive. That is so when a process uses a key of its own, and when a peer
// asks the memory's owner to copy for it (the proxy). packed_rkey.h defines the words that this
// file uses.
#pragma once

#include "util/span.h"

namespace ipcx {

// The part of a key that a peer shows to the key's owner to have the owner copy.
struct Grant {
    // The secret id of the key's registration, by which the owner looks the registration up.
    uint64_t registration = 0;
    // The largest buffer id of the memory that the key was packed for, or zero for host memory.
    // Memory with a larger id was allocated later, and is not the key's.
    uint64_t newest = 0;
    // The secret id of the user mapping if the key is a standing key, or else zero.
    uint64_t user_mapping = 0;

    [[nodiscard]] bool is_for_host_memory() const { return newest == 0; }
    bool operator==(const Grant&) const = default;
};

// The memory that a key reaches at this moment.
struct Allowance {
    Span span;
    bool is_for_host_memory = false;
    // The largest buffer id of the GPU memory that the key was packed for.
    uint64_t newest = 0;
    // True if the key also reaches VMM chunks with a larger id than `newest`. That is so for a
    // standing key while its user mapping lives.
    bool has_newer_chunks = false;
};

// Asks the driver what lies at `span` now, and throws unless the allowance covers that memory.
// Returns a range around `span` whose memory passes the same check: the whole allocations or chunks
// that `span` touches, or for host memory the allowance's span.
Span require_granted(const Allowance& allowance, Span span);

} // namespace ipcx
