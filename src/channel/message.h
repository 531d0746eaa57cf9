// What travels on the control channel: one header and its lists in each datagram.
#pragma once

#include "channel/identity.h"
#include "cuda/types.h"
#include "util/span.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace ipcx::channel {

inline constexpr uint8_t protocol_version = 4;
inline constexpr size_t max_chunks_in_message = 1024;
inline constexpr size_t max_handles = 32;

enum class Type : uint8_t {
    // From an importer to the exporter. Each shows an access token.
    subscribe,     // Tell me when these chunks are freed. Answered `gone` if one is already.
    list_chunks,   // The token's chunks from address `value` on.
    export_chunks, // A handle for each of these chunks.
    export_pool,   // A handle for the pool that the token lies in.
    unsubscribe,   // Takes back one `subscribe` of each chunk. It gets no reply.
    // From the holder of a standing key to its owner. `value` is the key's user mapping, and the
    // answer is `gone` once that has ended.
    share_generations, // The descriptor of your generations.
    describe_run, // A key for the first run of chunks in the one range that I list. The reply's
                  // `value` is the address at which to go on, also if it has no key.
    // From a requester to the owner of memory that it cannot map. These show no token.
    greet,      // I hold a key of registration `value`. It gets a reply only if that one lives.
    open_proxy, // Serve the requests in this mailbox. It gets a reply only if that fails.
    wake_proxy, // My request is waiting. It gets no reply.
    // From the exporter to an importer.
    freed,         // These chunks have been freed. Importers now hold `value` freed bytes of `gpu`.
    invalidated,   // The keys of memh `value` are invalid.
    out_of_memory, // Close the freed memory of `gpu`, and then answer.
    // Either way.
    reply,
    goodbye, // The end of file that follows is not a death.
    refused, // The sender will not talk to us; `value` is a Refusal.
};

enum class Result : uint8_t { ok, gone, failed };

enum class Refusal : uint8_t { garbled, other_version, other_user, wrong_mac, overloaded };

// One allocation of the exporter's, or one VMM chunk.
struct Chunk {
    Span span;
    uint64_t buffer_id = 0;

    bool operator==(const Chunk&) const = default;
};

// `chunks` is in the order of addresses.
inline bool contains(std::span<const Chunk> chunks, const Chunk& chunk)
{
    const auto found = std::ranges::lower_bound(chunks, chunk.span.start, {},
                                                [](const Chunk& each) { return each.span.start; });
    return found != chunks.end() && *found == chunk;
}

// The part of a key that proves to the exporter which memory the caller was given.
struct AccessToken {
    Span span;           // Whole chunks, or just the buffer if it cannot be exported.
    uint64_t digest = 0; // Of those chunks.
    uint64_t newest = 0; // The largest of their ids. Zero for host memory.
    uint64_t mac = 0;    // Only the exporter can compute it from the above.

    bool operator==(const AccessToken&) const = default;
};

struct Header {
    uint8_t version = protocol_version; // Stays first in every version.
    Type type = Type::reply;
    Result result = Result::ok;
    uint8_t key_size = 0;
    uint16_t chunk_count = 0;
    uint16_t fabric_count = 0;
    uint64_t sequence = 0; // Not zero if the sender waits for a reply, which repeats it.
    uint64_t value = 0;
    Identity sender{};
    cuda::Uuid gpu{};
    AccessToken token;
};

inline constexpr size_t max_message_size = sizeof(Header) + max_chunks_in_message * sizeof(Chunk) +
                                           max_handles * sizeof(cuda::Blob) + UINT8_MAX;

struct Message {
    explicit Message(Type type = Type::reply) { header.type = type; }

    Header header;
    std::vector<Chunk> chunks;
    std::vector<cuda::Blob> fabric_handles;
    std::vector<std::byte> key; // A packed key.
    std::vector<Descriptor> descriptors;
};

// Everything but the descriptors.
std::vector<std::byte> encode(const Message& message);

// Gives nothing, and the reason in `refusal`, unless the bytes are one well-formed message.
std::optional<Message> decode(std::span<const std::byte> bytes, Refusal& refusal);

const char* describe(Refusal refusal);

} // namespace ipcx::channel
