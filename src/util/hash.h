#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace ipcx {

// Spreads every bit over the whole word, one to one. Not for secrets.
constexpr uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

using SecretKey = std::array<uint64_t, 2>;

// SipHash-2-4 of whole words: nobody without the key can compute it.
uint64_t keyed_hash(const SecretKey& key, std::span<const uint64_t> words);

} // namespace ipcx
