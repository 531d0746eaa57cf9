// What travels on the control channel: one header and its lists in each datagram.
#pragma once

#include "cuda/types.h"
#include "peer/identity.h"
#include "util/span.h"

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace ipcx::peer {

inline constexpr uint8_t protocol_version = 2;
inline constexpr size_t max_items = 1024;
inline constexpr size_t max_handles = 32;

enum class Type : uint8_t {
    // From an importer to the owner. Each shows a grant.
    watch,         // Tell me when these items are freed. Answered `gone` if one is already.
    list_chunks,   // The grant's chunks from address `value` on.
    export_chunks, // A handle for each of these chunks.
    export_pool,   // A handle for the pool that the grant lies in.
    unwatch,       // Takes back one `watch` of each item. Not answered.
    // From the owner to an importer.
    freed,         // These items have been freed. Importers now hold `value` freed bytes of `gpu`.
    voided,        // The keys of registration `value` are void.
    out_of_memory, // Close the freed memory of `gpu` if that is safe, and then answer.
    // Either way.
    reply,
    goodbye, // The end of file that follows is not a death.
    refused, // The sender will not talk to us; `value` is a Refusal.
};

enum class Answer : uint8_t { ok, gone, failed };

enum class Refusal : uint8_t { garbled, other_version, other_user, wrong_secret, overloaded };

// One allocation of the owner's, or one VMM chunk.
struct Item {
    Span span;
    uint64_t id = 0;

    bool operator==(const Item&) const = default;
};

// The part of a key that proves to the owner which memory the caller was given.
struct Grant {
    Span span;           // Whole items.
    uint64_t digest = 0; // Of those items.
    uint64_t newest = 0; // The largest of their ids.
    uint64_t secret = 0; // Only the owner can compute it from the above.
};

struct Header {
    uint8_t version = protocol_version; // Stays first in every version.
    Type type = Type::reply;
    Answer answer = Answer::ok;
    uint8_t unused = 0;
    uint16_t item_count = 0;
    uint16_t fabric_count = 0;
    uint64_t sequence = 0; // Not zero if the sender waits for a reply, which repeats it.
    uint64_t value = 0;
    Identity sender{};
    cuda::Uuid gpu{};
    Grant grant;
};

inline constexpr size_t max_message_size =
    sizeof(Header) + max_items * sizeof(Item) + max_handles * sizeof(cuda::Blob);

struct Message {
    explicit Message(Type type = Type::reply) { header.type = type; }

    Header header;
    std::vector<Item> items;
    std::vector<cuda::Blob> fabric_handles;
    std::vector<Descriptor> descriptors;
};

// Everything but the descriptors.
std::vector<std::byte> encode(const Message& message);

// Gives nothing, and the reason in `refusal`, unless the bytes are one well-formed message.
std::optional<Message> decode(std::span<const std::byte> bytes, Refusal& refusal);

const char* describe(Refusal refusal);

} // namespace ipcx::peer
