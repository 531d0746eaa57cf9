// Distinguishes two kinds of key: one that the program packs for memory that it has registered with
// ucp_mem_map, and one that UCP packs for a message.
//
// The program's key must stop working at ucp_mem_unmap, and a message's key must not. Both may be
// for the same range and the same cached registration, and UCT is given the same arguments for
// both. But ucp_rkey_pack asks every memory domain for a key, in the order in which UCP has opened
// them, whereas a message asks only the domains that have a lane. So the domain of Device::mappings
// is opened first, and when it is asked for a key it leaves a note for the domains that follow.
#pragma once

#include "uct/device.h"
#include "util/span.h"

#include <optional>

namespace ipcx::uct {

// Notes that the calling thread has begun to pack a key for `span`, which the program has
// registered with ucp_mem_map. `id` is the unguessable number that names that ucp_mem_map; see
// "secret id" in rkey/packed_rkey.h.
void note_user_mapping(uint64_t id, Span span);

// Returns the id that the calling thread has noted for `span`. Each memory domain, named by its
// first device, gets a note only once, so that the next key for that range is a message's again.
// A domain that had no part in the program's key may get the note later, after ucp_mem_unmap.
std::optional<uint64_t> take_user_mapping(Device domain, Span span);

} // namespace ipcx::uct
