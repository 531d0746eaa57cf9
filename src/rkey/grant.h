// What a key allows where no mapping holds the memory: in its own process, and by proxy.
#pragma once

#include "channel/message.h"

namespace ipcx {

// What a requester shows of a key to have the owner copy.
struct Grant {
    uint64_t registration = 0; // Its secret id, by which the owner looks it up.
    uint64_t newest = 0;       // As in the access token. Memory with a newer id is not the key's.

    [[nodiscard]] bool is_for_host_memory() const { return newest == 0; }
    bool operator==(const Grant&) const = default;
};

// Throws unless the memory at `span` is still what the token is for.
// Returns a range around `span` for which that holds.
Span require_granted(const channel::AccessToken& token, Span span);

} // namespace ipcx
