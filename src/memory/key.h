// The packed key: what an owner tells a peer about one buffer.
#pragma once

#include "memory/cause.h"
#include "peer/message.h"
#include "util/hash.h"

#include <bit>
#include <optional>

namespace ipcx::memory {

using peer::Item;

inline constexpr uint8_t key_version = 2;
inline constexpr uint32_t max_chunks = 65536;

enum class Kind : uint8_t { legacy, vmm, pool, unshareable };

struct Key {
    uint8_t version = key_version; // Stays first in every version.
    Kind kind = Kind::unshareable;
    Cause cause = Cause::export_failed; // Of an unshareable buffer.
    uint8_t has_fabric_handle : 1 = 0;
    uint8_t is_alias : 7 = 0; // The owner has some of this memory at another address too.
    uint32_t item_count = 0;
    peer::Identity owner{};
    cuda::Uuid gpu{}; // Zero if the chunks lie on several, or on the host.
    peer::Grant grant;
    Span bounds; // The buffer itself. Transfers must stay within it.
    uint64_t registration = 0;
    uint64_t pool = 0;
    // A legacy handle, a pool pointer's export data, or the span of a VMM reservation. For an
    // unshareable buffer, the owner's account of the cause, as text.
    cuda::Blob handle{};
    cuda::Blob fabric_handle{}; // Of the pool or the only chunk.
    uint64_t checksum = 0;
};

static_assert(sizeof(Key) <= 255, "UCP stores the size in one byte");

inline Span reservation_in(const Key& key)
{
    return std::bit_cast<std::array<Span, 4>>(key.handle)[0];
}

inline void set_reservation(Key& key, Span reservation)
{
    key.handle = std::bit_cast<cuda::Blob>(std::array<Span, 4>{reservation});
}

// A grant's digest is the sum of these, so that the digest of any run of chunks is a difference.
inline uint64_t digest_of(const Item& item)
{
    return mix(mix(mix(item.id) + item.span.start) + item.span.length);
}

// Only the holder of `process_secret` can compute it.
uint64_t secret_for(const peer::Grant& grant, const SecretKey& process_secret);

// The buffers need not be aligned.
void write_key(Key key, void* buffer);
std::optional<Key> read_key(const void* buffer, Cause& why_not);

} // namespace ipcx::memory
