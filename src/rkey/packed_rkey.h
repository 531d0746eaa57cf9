// The packed key: what an exporter tells a peer about one buffer.
//
// A key names the allocation, or the VMM chunks, that lay at the buffer when it was packed. A key
// for a VMM range that the program has registered with ucp_mem_map is also a standing key: until
// ucp_mem_unmap, it reaches whichever chunks lie at those addresses.
#pragma once

#include "channel/message.h"
#include "rkey/fallback.h"
#include "util/hash.h"

#include <bit>
#include <optional>

namespace ipcx {

using channel::Chunk;

inline constexpr uint8_t key_version = 4;
inline constexpr uint8_t short_key_version = 0x80 | key_version;
inline constexpr uint8_t no_key = 0; // In the version's place, where UCP wants a key in vain.
inline constexpr uint32_t max_chunks = 65536;

// Less freed memory than this is in nobody's way. Notices about smaller cudaMalloc allocations are
// gathered, and nobody waits for them.
inline constexpr uint64_t least_large_allocation = uint64_t{64} << 20;

// `own` is in no packed key. It is what any key becomes in the process that has packed it.
enum class HandleType : uint8_t { legacy, vmm, pool, own, unshareable };

inline const char* name_of(HandleType type)
{
    constexpr std::array names{"legacy", "VMM", "pool", "own", "unshareable"};
    return names[static_cast<size_t>(type)];
}

// What a key for VMM chunks has in the place of a handle.
struct VmmDetails {
    Span reservation;
    // These two are zero unless the key is a standing one.
    uint64_t user_mapping = 0;
    uint64_t generation = 0; // Of the range, just before the key's chunks were listed.
    std::array<uint64_t, 4> unused{};
};

struct PackedRkey {
    uint8_t version = key_version; // Stays first in every version.
    HandleType handle_type = HandleType::unshareable;
    FallbackReason reason = FallbackReason::export_failed; // Of an unshareable buffer.
    uint8_t has_fabric_handle : 1 = 0;
    uint8_t is_for_a_message : 1 = 0;
    uint8_t is_slot : 1 = 0; // The memory is a proxy's staging slot.
    uint8_t is_standing : 1 = 0;
    uint8_t is_alias : 4 = 0; // The exporter has some of this memory at another address too.
    uint32_t chunk_count = 0;
    channel::Identity exporter{};
    cuda::Uuid gpu{}; // Zero if the chunks lie on several, or on the host.
    channel::AccessToken token;
    Span bounds;          // The buffer itself. Transfers must stay within it.
    uint64_t memh_id = 0; // The secret id of the registration.
    uint64_t pool = 0;
    // A legacy handle, a pool pointer's export data, or VmmDetails. For an
    // unshareable buffer, the exporter's account of the reason, as text.
    cuda::Blob handle{};
    cuda::Blob fabric_handle{}; // Of the pool or the only chunk.
    uint32_t checksum = 0;
    uint32_t not_packed = 0;

    // Whether its exporter will copy the memory for whoever shows the token.
    [[nodiscard]] bool has_token() const { return token.span.length != 0; }

    // Whether a peer can map the memory as VMM chunks, at least after asking the owner for them.
    [[nodiscard]] bool is_for_chunks() const
    {
        return handle_type == HandleType::vmm || (handle_type == HandleType::unshareable &&
                                                  reason == FallbackReason::chunks_not_listed);
    }

    [[nodiscard]] VmmDetails vmm() const { return std::bit_cast<VmmDetails>(handle); }
    void set_vmm(const VmmDetails& details) { handle = std::bit_cast<cuda::Blob>(details); }

    // Zero unless the key is a standing one. The registration of an unshareable buffer is its user
    // mapping.
    [[nodiscard]] uint64_t user_mapping() const
    {
        if (is_standing == 0) {
            return 0;
        }
        return handle_type == HandleType::vmm ? vmm().user_mapping : memh_id;
    }
};

// UCP adds 11 bytes, and aborts unless the whole fits one segment of the active-message lane.
inline constexpr size_t packed_key_size = offsetof(PackedRkey, not_packed);
static_assert(packed_key_size + 11 <= 256, "UCX_TCP_TX_SEG_SIZE=256 works with the built-in");

// An access token's digest is the sum of these, so that the digest of any run of chunks is a
// difference.
inline uint64_t digest_of(const Chunk& chunk)
{
    return mix(mix(mix(chunk.buffer_id) + chunk.span.start) + chunk.span.length);
}

// Only the holder of `process_secret` can compute it.
uint64_t mac_for(const channel::AccessToken& token, const SecretKey& process_secret);

// Every key that a program packs for host memory holds two of ipcx's, and some programs have little
// room: Charm++ has 248 bytes. So those say only what the proxy needs, and read as host memory's.
// They have no checksum, since their owner checks every request against its registration.
inline constexpr size_t short_key_size = 38;
inline constexpr uint64_t unknown_newest =
    UINT64_MAX; // In the token of a short key for GPU memory.

// The buffers need not be aligned.
void write_key(const PackedRkey& key, void* buffer);
void write_short_key(const PackedRkey& key, void* buffer);
std::optional<PackedRkey> read_key(const void* buffer, FallbackReason& why_not);

} // namespace ipcx
