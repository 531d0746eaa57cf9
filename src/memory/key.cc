#include "memory/key.h"

#include <bit>
#include <cstring>
#include <type_traits>

namespace ipcx::memory {
namespace {

static_assert(std::has_unique_object_representations_v<Key>, "padding would upset the checksum");

// Rendezvous pays for this twice a message, so the words are mixed independently of each other.
uint64_t checksum_of(const Key& key)
{
    const auto words = std::bit_cast<std::array<uint64_t, sizeof(Key) / 8>>(key);
    uint64_t sum = 0;
    for (size_t i = 0; i + 1 < words.size(); ++i) {
        const uint64_t product = (words[i] ^ (i * 0x9e3779b97f4a7c15)) * 0xbf58476d1ce4e5b9;
        sum += product ^ (product >> 29);
    }
    return sum;
}

bool is_consistent(const Key& key)
{
    if (key.kind == Kind::unshareable) {
        return key.cause <= Cause::no_resources && key.handle.back() == 0;
    }
    const Span whole = key.grant.span;
    return key.kind < Kind::unshareable && key.item_count >= 1 &&
           key.item_count <= (key.kind == Kind::vmm ? max_chunks : 1) && whole.length != 0 &&
           !whole.wraps() && whole.contains(key.bounds);
}

} // namespace

uint64_t secret_for(const peer::Grant& grant, const SecretKey& process_secret)
{
    return keyed_hash(process_secret,
                      std::array{grant.span.start, grant.span.length, grant.digest, grant.newest});
}

void write_key(Key key, void* buffer)
{
    key.checksum = checksum_of(key);
    std::memcpy(buffer, &key, sizeof(key));
}

std::optional<Key> read_key(const void* buffer, Cause& why_not)
{
    // Another version's key may be shorter than ours.
    if (*static_cast<const uint8_t*>(buffer) != key_version) {
        why_not = Cause::other_version;
        return std::nullopt;
    }
    Key key;
    std::memcpy(&key, buffer, sizeof(key));
    if (key.checksum != checksum_of(key) || !is_consistent(key)) {
        why_not = Cause::corrupt_key;
        return std::nullopt;
    }
    return key;
}

} // namespace ipcx::memory
