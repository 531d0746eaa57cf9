// The shared memory through which one process, the requester, has another, the owner, copy memory
// that the requester cannot map. It holds one request at a time, and host memory to stage it in.
//
// One request is enough, because whatever the requester posts while it waits for the answer leaves
// together in the next. The control channel has checked the versions before a mailbox is passed.
#pragma once

#include "rkey/grant.h"
#include "rkey/packed_rkey.h"
#include "util/shared_memory.h"

#include <atomic>

namespace ipcx::proxy {

inline constexpr uint32_t max_copies = 2048; // In one request.
inline constexpr uint32_t host_staging_size = uint32_t{1} << 20;

// One copy between the owner's memory and the staging memory.
struct RequestedCopy {
    uint64_t at_owner = 0;
    Grant grant;
    uint32_t offset = 0; // In the staging memory.
    uint32_t length = 0;

    [[nodiscard]] Span span() const { return {at_owner, length}; }
};

struct RequestHeader {
    uint32_t copy_count = 0;
    uint16_t is_put = 0;    // The copies go into the owner's memory.
    uint16_t uses_slot = 0; // The staging memory is a slot, and not the mailbox's.
};

struct Answer {
    uint32_t copies_made = 0;   // The first so many have landed, and no later one has begun.
    Status status = Status::ok; // Why the next copy was not made.
    uint8_t fails_all = 0;      // Any of the copies may have landed, so none may be repeated.
    uint8_t refuses_slot = 0;   // The owner cannot use the slot, and has copied nothing.
};

// Either process can write to any of this at any time, so each copies out what it is about to
// check.
struct MailboxLayout {
    // The requester numbers its requests from 1, and stores the number last.
    alignas(64) std::atomic<uint32_t> asked;
    std::atomic<uint32_t> cancelled; // The owner is not to begin the request of this number.
    RequestHeader header;

    // The owner stores the request's number last.
    alignas(64) std::atomic<uint32_t> answered;
    std::atomic<uint32_t> pulse; // Rises whenever the owner attends to a request.
    Answer answer;

    // The requester sets this when it wakes the owner's thread, and the thread clears it before it
    // sleeps again. So a stopped owner is sent one message only.
    alignas(64) std::atomic<uint32_t> has_rung;

    alignas(64) std::array<RequestedCopy, max_copies> copies;
    std::array<std::byte, packed_key_size> slot_key;
    alignas(4096) std::array<std::byte, host_staging_size> staging;
};

using Mailbox = SharedMemory<MailboxLayout>;

} // namespace ipcx::proxy
