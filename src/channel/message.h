// The messages of the control channel and their wire format. Each message is one datagram: a
// Header, followed by the lists that the header counts. See channel.h for "exporter" and
// "importer", and rkey/packed_rkey.h for "registration" and "secret id".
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

// The most descriptors, and the most fabric handles, that one message can carry.
inline constexpr size_t max_handles = 32;

// What a message asks or reports. In the comments below, `value` and `gpu` are fields of the
// Header, and "the listed chunks" are Message::chunks.
enum class Type : uint8_t {
    // The next five types go from an importer to the exporter, and each carries an AccessToken.
    //
    // `subscribe` asks for a `freed` notice when any of the listed chunks is freed. The reply is
    // Result::gone if one of them has been freed already.
    subscribe,
    // Asks which chunks the token covers, from the address `value` on.
    list_chunks,
    // Asks for a shareable handle for each of the listed chunks. The reply may cover only the first
    // few, and lists the chunks that it covers.
    export_chunks,
    // Asks for a shareable handle of the memory pool that holds the token's allocation.
    export_pool,
    // Takes back one `subscribe` of each listed chunk. The message gets no reply.
    unsubscribe,

    // The next two types go from the holder of a standing key to its exporter. A user mapping is a
    // range that the program has registered with ucp_mem_map. A standing key is a key for a user
    // mapping of VMM memory: until ucp_mem_unmap, it reaches whichever chunks lie at those
    // addresses. `value` is the secret id of the key's user mapping, and the reply is Result::gone
    // once the user mapping has ended.
    //
    // `share_generations` asks for a descriptor of the shared memory in which the exporter counts
    // the unmaps in such ranges (see rkey/generations.h).
    share_generations,
    // Asks for a key for the first run of adjacent chunks in a range of addresses. The range is the
    // only entry of Message::chunks. The reply's `value` is the address at which to ask next, even
    // if the reply holds no key.
    describe_run,

    // The next three types go from a requester, which is a process that cannot map some memory, to
    // the owner of that memory (see proxy/proxies.h). They carry no AccessToken.
    //
    // `greet` proves that the sender holds a key: `value` is the secret id of the key's
    // registration. The message gets a reply only if that registration still exists.
    greet,
    // Passes the descriptor of a mailbox (see proxy/mailbox.h), and asks the owner to serve the
    // requests in it. The message gets a reply only if the owner cannot do so.
    open_proxy,
    // Tells the owner that a request is waiting in the mailbox. The message gets no reply.
    wake_proxy,

    // The next three types go from the exporter to an importer.
    //
    // `freed` reports that the listed chunks have been freed. `value` is the number of bytes of
    // freed cudaMalloc memory on `gpu` that importers now keep mapped.
    freed,
    // Reports that the keys of the registration (memh) whose id is `value` are no longer valid.
    invalidated,
    // Asks the importer to close its mappings of freed memory on `gpu`, and to reply afterwards.
    out_of_memory,

    // The next three types go in either direction.
    //
    // `reply` answers the request that had the same Header::sequence.
    reply,
    // Announces an orderly end, so that the peer does not take the end of file for a death.
    goodbye,
    // Reports that the sender is ending the connection. `value` is a Refusal.
    refused,
};

// The outcome that a reply reports. `gone` means that the memory has been freed or that its
// registration has ended.
enum class Result : uint8_t { ok, gone, failed };

// Why a process has ended a connection. `describe` gives each reason in words.
enum class Refusal : uint8_t { garbled, other_version, other_user, wrong_mac, overloaded };

// The unit in which an exporter shares memory: one whole allocation, or one VMM chunk. `buffer_id`
// is its CU_POINTER_ATTRIBUTE_BUFFER_ID in the exporter.
struct Chunk {
    Span span;
    uint64_t buffer_id = 0;

    bool operator==(const Chunk&) const = default;
};

// Whether `chunk` is one of `chunks`, which must be sorted by address.
inline bool contains(std::span<const Chunk> chunks, const Chunk& chunk)
{
    const auto found = std::ranges::lower_bound(chunks, chunk.span.start, {},
                                                [](const Chunk& each) { return each.span.start; });
    return found != chunks.end() && *found == chunk;
}

// The part of a key with which an importer proves to the exporter which memory it was given.
struct AccessToken {
    // The whole chunks that hold the key's buffer, or just the buffer if its memory cannot be
    // exported.
    Span span;

    // A hash of the addresses, lengths and buffer ids of the chunks in `span`.
    uint64_t digest = 0;

    // The largest buffer id of the chunks in `span`, or zero for host memory. Memory with a larger
    // id was allocated after the key was packed, and the token does not cover it.
    uint64_t newest = 0;

    // A message authentication code (MAC) of the other three fields, which only the exporter can
    // compute. It is zero if the memory cannot be exported.
    uint64_t mac = 0;

    bool operator==(const AccessToken&) const = default;
};

// The fixed part with which every message begins.
struct Header {
    // The version stays the first byte in every version of the protocol.
    uint8_t version = protocol_version;

    Type type = Type::reply;
    Result result = Result::ok;

    // The lengths of the three lists that follow the header. `encode` fills them in.
    uint8_t key_size = 0;
    uint16_t chunk_count = 0;
    uint16_t fabric_count = 0;

    // A request's number, which the reply repeats. It is zero if the sender wants no reply.
    uint64_t sequence = 0;

    // A number whose meaning depends on the message's Type.
    uint64_t value = 0;

    Identity sender{};
    cuda::Uuid gpu{};
    AccessToken token;
};

inline constexpr size_t max_message_size = sizeof(Header) + max_chunks_in_message * sizeof(Chunk) +
                                           max_handles * sizeof(cuda::Blob) + UINT8_MAX;

// A message as the code handles it, before `encode` or after `decode`.
struct Message {
    explicit Message(Type type = Type::reply) { header.type = type; }

    Header header;
    std::vector<Chunk> chunks;
    std::vector<cuda::Blob> fabric_handles;
    std::vector<std::byte> key; // The packed key in a reply to `describe_run`.
    std::vector<Descriptor> descriptors;
};

// Returns the bytes of a message's datagram. The descriptors are left out, because the socket
// passes them beside the bytes.
std::vector<std::byte> encode(const Message& message);

// Parses a datagram. Unless the bytes are exactly one well-formed message, returns nothing and
// stores the reason in `refusal`.
std::optional<Message> decode(std::span<const std::byte> bytes, Refusal& refusal);

// Returns the reason for a refusal in words, for an error message.
const char* describe(Refusal refusal);

} // namespace ipcx::channel
