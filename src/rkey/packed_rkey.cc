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
uint32_t checksum_of(const void* key)
{
    constexpr size_t pairs = offsetof(PackedRkey, checksum) / 16;
    static_assert(16 * pairs + sizeof(PackedRkey::checksum) == packed_key_size);
    uint64_t sum = 0;
#pragma GCC unroll 16
    for (size_t pair = 0; pair < pairs; ++pair) {
        std::array<uint64_t, 2> words{};
        std::memcpy(words.data(), static_cast<const std::byte*>(key) + 16 * pair, sizeof(words));
        const auto product =
            __uint128_t{words[0] ^ mix(2 * pair + 1)} * (words[1] ^ mix(2 * pair + 2));
        sum += static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    }
    return static_cast<uint32_t>(sum ^ sum >> 32);
}

// 56 bits hold every address of a process, and 45 bits a length of 32 TiB.
struct [[gnu::packed]] ShortKey {
    uint64_t version : 8;
    uint64_t start : 56;
    std::array<uint8_t, sizeof(channel::Identity)> exporter;
    uint64_t memh_id;
    uint64_t length : 45;
    uint64_t is_standing : 1;
    uint64_t is_host_memory : 1;
    uint64_t is_alias : 1;
};

static_assert(sizeof(ShortKey) == short_key_size && std::endian::native == std::endian::little);

// Only the owner knows the newest id of GPU memory.
PackedRkey long_form_of(const ShortKey& brief)
{
    const Span span{brief.start, brief.length};
    return {.reason = brief.is_standing != 0 ? FallbackReason::chunks_not_listed
                                             : FallbackReason::host_memory,
            .is_standing = brief.is_standing != 0,
            .is_alias = brief.is_alias != 0,
            .exporter = std::bit_cast<channel::Identity>(brief.exporter),
            .token = {.span = span, .newest = brief.is_host_memory != 0 ? 0 : unknown_newest},
            .bounds = span,
            .memh_id = brief.memh_id};
}

bool is_consistent(const PackedRkey& key)
{
    if (key.handle_type == HandleType::unshareable) {
        return key.reason <= FallbackReason::no_resources && key.handle.back() == 0 &&
               (!key.has_token() || (key.token.span == key.bounds && !key.bounds.wraps()));
    }
    const Span whole = key.token.span;
    return key.handle_type < HandleType::own &&
           (key.is_standing == 0 || key.handle_type == HandleType::vmm) && key.chunk_count >= 1 &&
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
    const uint32_t checksum = checksum_of(&key);
    std::memcpy(buffer, &key, before_checksum);
    std::memcpy(static_cast<std::byte*>(buffer) + before_checksum, &checksum, sizeof(checksum));
}

void write_short_key(const PackedRkey& key, void* buffer)
{
    constexpr uint64_t starts = uint64_t{1} << 56;
    constexpr uint64_t lengths = uint64_t{1} << 45;
    const Span span =
        key.token.span.start < starts && key.token.span.length < lengths ? key.token.span : Span{};
    const ShortKey brief{.version = short_key_version,
                         .start = span.start % starts,
                         .exporter = std::bit_cast<decltype(ShortKey::exporter)>(key.exporter),
                         .memh_id = key.memh_id,
                         .length = span.length % lengths,
                         .is_standing = key.is_standing != 0,
                         .is_host_memory = key.token.newest == 0,
                         .is_alias = key.is_alias != 0};
    std::memcpy(buffer, &brief, sizeof(brief));
}

std::optional<PackedRkey> read_key(const void* buffer, FallbackReason& why_not)
{
    std::optional<PackedRkey> key; // The only value returned, so that it is never copied.
    bool is_whole = false;
    // Another version's key may be shorter than ours.
    if (const uint8_t version = *static_cast<const uint8_t*>(buffer); version == key_version) {
        std::memcpy(static_cast<void*>(&key.emplace()), buffer, packed_key_size);
        is_whole = key->checksum == checksum_of(&*key);
    } else if (version == short_key_version) {
        ShortKey brief{};
        std::memcpy(&brief, buffer, sizeof(brief));
        key = long_form_of(brief);
        is_whole = true;
    }
    if (!is_whole || !is_consistent(*key)) {
        why_not = key ? FallbackReason::corrupt_key : FallbackReason::other_version;
        key.reset();
    }
    return key;
}

} // namespace ipcx
