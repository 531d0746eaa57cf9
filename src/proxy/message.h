// What a requester asks of a memory's owner, and the answer. The control channel has checked the
// versions by then.
#pragma once

#include "rkey/grant.h"
#include "rkey/packed_rkey.h"

namespace ipcx::proxy {

inline constexpr size_t max_copies = 2048;
inline constexpr size_t max_buffers = 64; // Of each side, in one request.

struct Request {
    // In place of a key's index: the requester's address is an offset in the link's host buffer.
    static constexpr uint8_t host_buffer = 0xff;

    struct Copy {
        uint64_t at_owner = 0;
        uint64_t at_requester = 0;
        uint32_t length = 0;
        uint8_t grant = 0; // Indexes.
        uint8_t key = 0;
        uint16_t is_put = 0; // Into the owner's memory.
    };

    std::vector<Grant> grants;    // For the owner's memory.
    std::vector<PackedRkey> keys; // For the requester's, as they were packed.
    std::vector<Copy> copies;     // They take effect in this order.
};

inline constexpr size_t max_request_size = 3 * sizeof(uint32_t) +
                                           max_buffers * (sizeof(Grant) + sizeof(PackedRkey)) +
                                           max_copies * sizeof(Request::Copy);

struct Reply {
    static constexpr uint8_t none = 0xff;

    Status status = Status::ok;
    uint8_t refused_key = none; // The owner cannot map this one, and has copied nothing.
};

std::vector<std::byte> encode(const Request& request);

// Gives nothing unless the bytes are one well-formed request, with sound keys and indexes.
std::optional<Request> decode(std::span<const std::byte> bytes);

} // namespace ipcx::proxy
