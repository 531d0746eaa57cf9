// What a key allows where no mapping holds the memory: in its own process, and by proxy.
#pragma once

#include "util/span.h"

namespace ipcx {

// What a requester shows of a key to have the owner copy.
struct Grant {
    uint64_t registration = 0; // Its secret id, by which the owner looks it up.
    uint64_t newest = 0;       // As in the access token. Memory with a newer id is not the key's.
    uint64_t user_mapping = 0; // The secret id of a standing key's user mapping, or else zero.

    [[nodiscard]] bool is_for_host_memory() const { return newest == 0; }
    bool operator==(const Grant&) const = default;
};

// The memory that a key reaches at this moment.
struct Allowance {
    Span span;
    bool is_for_host_memory = false;
    uint64_t newest = 0;           // The largest id of the GPU memory that the key was packed for.
    bool has_newer_chunks = false; // True for a standing key while its user mapping lives.
};

// Throws unless the memory that now lies at `span` is allowed. Returns a range around `span` for
// which that holds.
Span require_granted(const Allowance& allowance, Span span);

} // namespace ipcx
