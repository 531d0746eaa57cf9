// What buffers are filled with, and the check of what has arrived.
#pragma once

#include "tools/bench/worker/buffer.h"

namespace ipcx::bench {

// The guard byte fills the memory that no transfer may write. It never occurs in a `seeded_tile`.
inline constexpr uint8_t guard_byte = 0xa5;

// Random bytes that repeat after a prime number of them, so that misplaced data shows.
std::vector<uint8_t> seeded_tile(uint64_t seed);

// Reads a buffer from its start, and throws at the first byte that is not as expected.
class Inspector {
public:
    explicit Inspector(const Buffer& buffer) : buffer_(buffer) {}

    void expect_guard_until(uint64_t end);

    // The next `size` bytes are those from `offset` on in a buffer that repeats `tile`.
    void expect(std::span<const uint8_t> tile, uint64_t offset, uint64_t size);

private:
    const Buffer& buffer_;
    uint64_t position_ = 0;
    std::vector<uint8_t> copy_;
    std::span<const uint8_t> unread_; // The end of `copy_`, from `position_` on.
};

} // namespace ipcx::bench
