// Two hash functions: a fast one, and one that takes a secret key.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace ipcx {

// Spreads every bit of `value` over the whole result. No two values give the same result. The
// function can be inverted, so it must not be used to protect a secret.
constexpr uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

using SecretKey = std::array<uint64_t, 2>;

// Returns the SipHash-2-4 of a list of 64-bit words. Nobody can compute it without the key.
uint64_t keyed_hash(const SecretKey& key, std::span<const uint64_t> words);

} // namespace ipcx
