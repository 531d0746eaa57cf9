#include "rkey/packed_rkey.h"

#include <bit>
#include <cstring>
#include <type_traits>

namespace ipcx {
namespace {

static_assert(std::has_unique_object_representations_v<PackedRkey>,
              "padding would upset the checksum");

// Rendezvous pays for this twice a message, so the words are mixed independently of each other.
uint64_t checksum_of(const PackedRkey& key)
{
    const auto words = std::bit_cast<std::array<uint64_t, sizeof(PackedRkey) / 8>>(key);
    uint64_t sum = 0;
    for (size_t i = 0; i + 1 < words.size(); ++i) {
        const uint64_t product = (words[i] ^ (i * 0x9e3779b97f4a7c15)) * 0xbf58476d1ce4e5b9;
        sum += product ^ (product >> 29);
    }
    return sum;
}

bool is_consistent(const PackedRkey& key)
{
    if (key.handle_type == HandleType::unshareable) {
        return key.reason <= FallbackReason::no_resources && key.handle.back() == 0 &&
               (!key.has_token() || (key.token.span == key.bounds && !key.bounds.wraps()));
    }
    const Span whole = key.token.span;
    return key.handle_type < HandleType::own && key.chunk_count >= 1 &&
           key.chunk_count <= (key.handle_type == HandleType::vmm ? max_chunks : 1) &&
           whole.length != 0 && !whole.wraps() && whole.contains(key.bounds);
}

} // namespace

uint64_t mac_for(const channel::AccessToken& token, const SecretKey& process_secret)
{
    return keyed_hash(process_secret,
                      std::array{token.span.start, token.span.length, token.digest, token.newest});
}

void write_key(PackedRkey key, void* buffer)
{
    key.checksum = checksum_of(key);
    std::memcpy(buffer, &key, sizeof(key));
}

std::optional<PackedRkey> read_key(const void* buffer, FallbackReason& why_not)
{
    // Another version's key may be shorter than ours.
    if (*static_cast<const uint8_t*>(buffer) != key_version) {
        why_not = FallbackReason::other_version;
        return std::nullopt;
    }
    PackedRkey key;
    std::memcpy(&key, buffer, sizeof(key));
    if (key.checksum != checksum_of(key) || !is_consistent(key)) {
        why_not = FallbackReason::corrupt_key;
        return std::nullopt;
    }
    return key;
}

} // namespace ipcx
