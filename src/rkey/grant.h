// What a key allows in its own process, where no mapping holds the memory.
#pragma once

#include "channel/message.h"

namespace ipcx {

// What of a key its exporter wants to see before it copies.
struct Grant {
    channel::AccessToken token;
    uint64_t memh_id = 0;

    [[nodiscard]] bool is_for_host_memory() const { return token.newest == 0; }
    bool operator==(const Grant&) const = default;
};

// Throws unless the memory at `span` is still what the token is for.
// Returns a range around `span` for which that holds.
Span require_granted(const channel::AccessToken& token, Span span);

} // namespace ipcx
