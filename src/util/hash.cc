#include "util/hash.h"

#include <bit>

namespace ipcx {

uint64_t keyed_hash(const SecretKey& key, std::span<const uint64_t> words)
{
    uint64_t a = key[0] ^ 0x736f6d6570736575;
    uint64_t b = key[1] ^ 0x646f72616e646f6d;
    uint64_t c = key[0] ^ 0x6c7967656e657261;
    uint64_t d = key[1] ^ 0x7465646279746573;

    const auto two_rounds = [&] {
        for (int round = 0; round < 2; ++round) {
            a += b;
            c += d;
            b = std::rotl(b, 13) ^ a;
            d = std::rotl(d, 16) ^ c;
            a = std::rotl(a, 32) + d;
            c += b;
            b = std::rotl(b, 17) ^ c;
            d = std::rotl(d, 21) ^ a;
            c = std::rotl(c, 32);
        }
    };
    const auto absorb = [&](uint64_t word) {
        d ^= word;
        two_rounds();
        a ^= word;
    };

    for (const uint64_t word : words) {
        absorb(word);
    }
    absorb(uint64_t{words.size_bytes()} << 56);
    c ^= 0xff;
    two_rounds();
    two_rounds();
    return a ^ b ^ c ^ d;
}

} // namespace ipcx
