// The packed key, in which an exporter tells a peer about one buffer.
//
// The headers of this folder use these words:
// - The "exporter" or "owner" is the process that has allocated the buffer and packs the key. An
//   "importer" is a process that unpacks the key.
// - A "chunk" is one mapped piece of VMM memory. Any other allocation counts as one chunk.
// - A "buffer id" is the driver's number for a chunk. A chunk that is allocated later has a larger
//   id.
// - A "registration" is one uct_mem_h. A "user mapping" is a range that the program has registered
//   with ucp_mem_map, and lasts until ucp_mem_unmap.
// - A "secret id" names a registration or a user mapping. It cannot be guessed, so a peer that
//   shows the id proves that it was given a key.
// - The "proxy" is the service by which an owner copies for a peer that has not mapped the memory.
//
// A key names the allocation, or the VMM chunks, that lay at the buffer when the key was packed. A
// key for a user mapping of a VMM range is also a "standing key": until ucp_mem_unmap, it reaches
// whichever chunks lie at those addresses.
#pragma once

#include "channel/message.h"
#include "rkey/fallback.h"
#include "util/hash.h"

#include <bit>
#include <optional>

namespace ipcx {

using channel::Chunk;

// The first byte of a full key, as `write_key` writes it.
inline constexpr uint8_t key_version = 4;

// The first byte of a short key, as `write_short_key` writes it.
inline constexpr uint8_t short_key_version = 0x80 | key_version;

// The first byte of a placeholder key, which describes no memory. UCP packs a key for the host
// memory of every message, but only put and get use ipcx's keys for host memory, so such a message
// gets a placeholder.
inline constexpr uint8_t no_key = 0;

// The largest number of VMM chunks that one key can name.
inline constexpr uint32_t max_chunks = 65536;

// The size from which it matters that importers soon close their mappings of freed memory, so that
// the owner can allocate that memory again. When a smaller cudaMalloc allocation is freed, the
// exporter tells its importers a little later, together with other such frees, and does not wait
// for their answers.
inline constexpr uint64_t least_large_allocation = uint64_t{64} << 20;

// How a key's memory is reached. `legacy` is cudaMalloc memory, which is shared by a CUDA IPC
// memory handle. `vmm` and `pool` are VMM chunks and allocations from a memory pool. `unshareable`
// memory cannot be mapped with this key. No packed key holds `own`: any key gets that type when the
// process that has packed it unpacks it.
enum class HandleType : uint8_t { legacy, vmm, pool, own, unshareable };

inline const char* name_of(HandleType type)
{
    constexpr std::array names{"legacy", "VMM", "pool", "own", "unshareable"};
    return names[static_cast<size_t>(type)];
}

// What a key for VMM chunks holds in PackedRkey::handle.
struct VmmDetails {
    // The exporter's reserved address range in which the first chunk lies.
    Span reservation;
    // The secret id of the user mapping if the key is a standing key, or else zero.
    uint64_t user_mapping = 0;
    // The range's generation (see generations.h) just before the key's chunks were listed. It is
    // zero unless the key is a standing key.
    uint64_t generation = 0;
    std::array<uint64_t, 4> unused{};
};

// A key as it travels between processes: its first `packed_key_size` bytes are the wire format.
struct PackedRkey {
    // The version is the first byte in every version of the format.
    uint8_t version = key_version;
    HandleType handle_type = HandleType::unshareable;
    // Why the buffer cannot be mapped. It has a meaning only if `handle_type` is `unshareable`.
    FallbackReason reason = FallbackReason::export_failed;
    uint8_t has_fabric_handle : 1 = 0;
    // Set if UCP has packed the key for one rendezvous message, and not for the program.
    uint8_t is_for_a_message : 1 = 0;
    // Set if the memory is a slot, which is a buffer through which the proxy passes data.
    uint8_t is_slot : 1 = 0;
    // Set if the key is a standing key.
    uint8_t is_standing : 1 = 0;
    // Set if the exporter has some of this memory at another address too.
    uint8_t is_alias : 4 = 0;
    // The number of chunks that the key names.
    uint32_t chunk_count = 0;
    channel::Identity exporter{};
    // The GPU that has the memory, or zero if the memory lies on the host. If the chunks lie on
    // several GPUs, the member is zero in a `vmm` key, but an unshareable key may name the GPU of
    // its last chunk.
    cuda::Uuid gpu{};
    // Proves to the exporter which memory the key's holder was given.
    channel::AccessToken token;
    // The buffer that the key was packed for. Transfers must stay within it.
    Span bounds;
    // The secret id of the key's registration. An unshareable key for a user mapping holds the
    // secret id of the user mapping instead.
    uint64_t memh_id = 0;
    // For pool memory, the handle that the pool has in the exporter.
    uint64_t pool = 0;
    // This member holds a CUDA IPC memory handle if `handle_type` is `legacy`, a pool pointer's
    // export data if it is `pool`, and VmmDetails if it is `vmm`. For an unshareable buffer, the
    // member holds the exporter's account of the reason, as text.
    cuda::Blob handle{};
    // The fabric handle of the pool or of the only chunk, if `has_fabric_handle` is set.
    cuda::Blob fabric_handle{};
    // The checksum of all bytes before this member, as `write_key` computes it.
    uint32_t checksum = 0;
    // Fills the struct so that it has no padding. The wire format ends before this member.
    uint32_t not_packed = 0;

    // Returns whether `token` names any memory. Only then will the exporter copy that memory for a
    // peer that shows the key's Grant (see grant.h).
    [[nodiscard]] bool has_token() const { return token.span.length != 0; }

    // Returns whether a peer can map the memory as VMM chunks, at least after asking the owner for
    // them.
    [[nodiscard]] bool is_for_chunks() const
    {
        return handle_type == HandleType::vmm || (handle_type == HandleType::unshareable &&
                                                  reason == FallbackReason::chunks_not_listed);
    }

    // Reads `handle` as VmmDetails, which is right only if `handle_type` is `vmm`.
    [[nodiscard]] VmmDetails vmm() const { return std::bit_cast<VmmDetails>(handle); }
    void set_vmm(const VmmDetails& details) { handle = std::bit_cast<cuda::Blob>(details); }

    // Returns the id of a standing key's user mapping, or zero for any other key. An unshareable
    // key has no VmmDetails, and holds that id in `memh_id`.
    [[nodiscard]] uint64_t user_mapping() const
    {
        if (is_standing == 0) {
            return 0;
        }
        return handle_type == HandleType::vmm ? vmm().user_mapping : memh_id;
    }
};

// The size of a full key. UCP adds 11 bytes, and aborts unless the sum fits in one segment of the
// active-message lane.
inline constexpr size_t packed_key_size = offsetof(PackedRkey, not_packed);
static_assert(packed_key_size + 11 <= 256, "UCX_TCP_TX_SEG_SIZE=256 works with the built-in");

// Returns the digest of one chunk. An access token's digest is the sum of its chunks' digests, so
// the digest of any consecutive chunks is the difference of two running sums.
inline uint64_t digest_of(const Chunk& chunk)
{
    return mix(mix(mix(chunk.buffer_id) + chunk.span.start) + chunk.span.length);
}

// Returns the message authentication code (MAC) of a token, which only the holder of
// `process_secret` can compute.
uint64_t mac_for(const channel::AccessToken& token, const SecretKey& process_secret);

// The size of a short key, which ipcx packs for memory that UCX classes as host memory.
//
// Every UCP key that a program packs for such memory holds two keys of ipcx's, one for each of
// ipcx's two memory domains for host memory. Some programs have little room for the UCP key:
// Charm++ has 248 bytes. So a short key holds only what the proxy needs. `read_key` turns it into
// an unshareable key, whose reason is `host_memory` even if the memory is on a GPU, or
// `chunks_not_listed` for a standing key. A short key has no checksum, because its owner checks
// every request against the registration.
inline constexpr size_t short_key_size = 38;

// The value of `token.newest` in a short key for GPU memory, which has no room for the buffer id.
inline constexpr uint64_t unknown_newest = UINT64_MAX;

// Writes `packed_key_size` bytes, including the checksum. The buffer need not be aligned.
void write_key(const PackedRkey& key, void* buffer);

// Writes `short_key_size` bytes. The buffer need not be aligned.
void write_short_key(const PackedRkey& key, void* buffer);

// Reads a full or a short key from a buffer that need not be aligned. If the key is corrupt or of
// another version, it returns nothing and sets `why_not`.
std::optional<PackedRkey> read_key(const void* buffer, FallbackReason& why_not);

} // namespace ipcx
