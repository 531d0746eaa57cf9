// The mailbox is the shared memory through which one process, the requester, asks another, the
// owner, to copy memory that the requester cannot map. It holds one request at a time, the owner's
// answer, and host staging memory.
//
// The data always passes through staging memory: one process copies it in, and the other copies it
// out. The staging memory is either the mailbox's own or a slot in GPU memory (see slots.h).
//
// One request at a time is enough, because the copies that are posted while the requester waits for
// an answer leave together in the next request. A long transfer through host staging memory still
// keeps both processes busy, because its requests use the two halves of that memory in turn. The
// layout has no version number, because the control channel has compared the two processes'
// versions before a mailbox is passed.
#pragma once

#include "rkey/grant.h"
#include "rkey/packed_rkey.h"
#include "util/shared_memory.h"

#include <atomic>

namespace ipcx::proxy {

// The most copies that one request can hold.
inline constexpr uint32_t max_copies = 2048;

// The most bytes that one request stages in the mailbox's own staging memory, and the size of that
// memory, which has room for two requests.
inline constexpr uint32_t host_piece_size = uint32_t{1} << 20;
inline constexpr uint32_t host_staging_size = 2 * host_piece_size;

// One copy between the owner's memory and the staging memory.
struct RequestedCopy {
    uint64_t at_owner = 0; // The address of the buffer in the owner's process.
    Grant grant;           // The requester's proof that its key covers the buffer.
    uint32_t offset = 0;   // The position of the bytes in the staging memory.
    uint32_t length = 0;

    [[nodiscard]] Span span() const { return {at_owner, length}; }
};

// The facts that apply to all copies of a request.
struct RequestHeader {
    uint32_t copy_count = 0;
    uint16_t is_put = 0;    // Nonzero if the copies go into the owner's memory.
    uint16_t uses_slot = 0; // Nonzero if the request is staged in a slot, not in the mailbox.
};

// The owner's report on one request.
struct Answer {
    // How many copies, counted from the first, have landed. No later copy has begun, unless
    // `fails_all` is set.
    uint32_t copies_made = 0;

    // Why the copy whose index is `copies_made` was not made.
    Status status = Status::ok;

    // Nonzero if the request has failed and the owner cannot tell which of its copies have landed.
    // All of the copies then fail, and none may be repeated.
    uint8_t fails_all = 0;

    // Nonzero if the owner cannot use the request's slot. The owner has then copied nothing.
    uint8_t refuses_slot = 0;
};

// The contents of a mailbox. Either process can write to any field at any time, so a process copies
// a field out of the mailbox before it checks the value.
struct MailboxLayout {
    // The number of the latest request. The requester numbers its requests from 1, and stores the
    // number after it has written the rest of the request.
    alignas(64) std::atomic<uint32_t> asked;

    // The number of a request that the owner must not begin.
    std::atomic<uint32_t> cancelled;

    RequestHeader header;

    // The number of the latest request that has been answered. The owner stores the number after it
    // has written `answer`.
    alignas(64) std::atomic<uint32_t> answered;

    // A count that rises whenever the owner works on a request. The requester wakes the owner only
    // if the count stands still.
    std::atomic<uint32_t> pulse;

    Answer answer;

    // Nonzero if the requester has sent the message channel::Type::wake_proxy, which tells the
    // owner that a request is waiting. The owner's proxy thread clears the flag before it sleeps
    // again, so an owner that is stopped is sent only one such message.
    alignas(64) std::atomic<uint32_t> has_rung;

    alignas(64) std::array<RequestedCopy, max_copies> copies;

    // The packed key of the slot, if the request uses one.
    std::array<std::byte, packed_key_size> slot_key;

    alignas(4096) std::array<std::byte, host_staging_size> staging;
};

// One process's mapping of a mailbox.
using Mailbox = SharedMemory<MailboxLayout>;

} // namespace ipcx::proxy
