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

struct ShortKey {
    uint8_t version = short_key_version;
    uint8_t is_alias = 0;
    uint16_t unused = 0;
    uint32_t checksum = 0; // Of the long form.
    channel::Identity exporter{};
    Span span;
    uint64_t newest = 0;
    uint64_t mac = 0;
    uint64_t memh_id = 0;
};

static_assert(sizeof(ShortKey) == short_key_size);

PackedRkey long_form_of(const ShortKey& brief)
{
    PackedRkey key{.reason = FallbackReason::host_memory,
                   .is_alias = brief.is_alias != 0,
                   .exporter = brief.exporter,
                   .token = {brief.span, 0, brief.newest, brief.mac},
                   .bounds = brief.span,
                   .memh_id = brief.memh_id};
    key.checksum = checksum_of(key);
    return key;
}

uint32_t fold(uint64_t checksum)
{
    return static_cast<uint32_t>(checksum ^ checksum >> 32);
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

void write_short_key(const PackedRkey& key, void* buffer)
{
    ShortKey brief{.is_alias = key.is_alias,
                   .exporter = key.exporter,
                   .span = key.token.span,
                   .newest = key.token.newest,
                   .mac = key.token.mac,
                   .memh_id = key.memh_id};
    brief.checksum = fold(long_form_of(brief).checksum);
    std::memcpy(buffer, &brief, sizeof(brief));
}

std::optional<PackedRkey> read_key(const void* buffer, FallbackReason& why_not)
{
    PackedRkey key;
    bool is_whole = false;
    // Another version's key may be shorter than ours.
    if (const uint8_t version = *static_cast<const uint8_t*>(buffer); version == key_version) {
        std::memcpy(&key, buffer, sizeof(key));
        is_whole = key.checksum == checksum_of(key);
    } else if (version == short_key_version) {
        ShortKey brief;
        std::memcpy(&brief, buffer, sizeof(brief));
        key = long_form_of(brief);
        is_whole = brief.checksum == fold(key.checksum);
    } else {
        why_not = FallbackReason::other_version;
        return std::nullopt;
    }
    if (!is_whole || !is_consistent(key)) {
        why_not = FallbackReason::corrupt_key;
        return std::nullopt;
    }
    return key;
}

} // namespace ipcx
