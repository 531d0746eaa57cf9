#include "rkey/packed_rkey.h"

#include <bit>
#include <cstring>
#include <type_traits>

namespace ipcx {
namespace {

static_assert(std::has_unique_object_representations_v<PackedRkey>,
              "padding would upset the checksum");

// Rendezvous pays for this up to four times a message, so pairs of words are mixed independently of
// each other. The bytes need not be aligned.
uint64_t checksum_of(const void* key)
{
    constexpr size_t pairs = offsetof(PackedRkey, checksum) / 16;
    static_assert(16 * pairs + sizeof(PackedRkey::checksum) == sizeof(PackedRkey));
    uint64_t sum = 0;
#pragma GCC unroll 16
    for (size_t pair = 0; pair < pairs; ++pair) {
        std::array<uint64_t, 2> words{};
        std::memcpy(words.data(), static_cast<const std::byte*>(key) + 16 * pair, sizeof(words));
        const auto product =
            __uint128_t{words[0] ^ mix(2 * pair + 1)} * (words[1] ^ mix(2 * pair + 2));
        sum += static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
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
    key.checksum = checksum_of(&key);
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

void write_key(const PackedRkey& key, void* buffer)
{
    constexpr size_t before_checksum = offsetof(PackedRkey, checksum);
    const uint64_t checksum = checksum_of(&key);
    std::memcpy(buffer, &key, before_checksum);
    std::memcpy(static_cast<std::byte*>(buffer) + before_checksum, &checksum, sizeof(checksum));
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
    std::optional<PackedRkey> key; // The only value returned, so that it is never copied.
    bool is_whole = false;
    // Another version's key may be shorter than ours.
    if (const uint8_t version = *static_cast<const uint8_t*>(buffer); version == key_version) {
        std::memcpy(&key.emplace(), buffer, sizeof(PackedRkey));
        is_whole = key->checksum == checksum_of(&*key);
    } else if (version == short_key_version) {
        ShortKey brief;
        std::memcpy(&brief, buffer, sizeof(brief));
        key = long_form_of(brief);
        is_whole = brief.checksum == fold(key->checksum);
    }
    if (!is_whole || !is_consistent(*key)) {
        why_not = key ? FallbackReason::corrupt_key : FallbackReason::other_version;
        key.reset();
    }
    return key;
}

} // namespace ipcx
