#include "tools/bench/worker/contents.h"

#include <algorithm>
#include <random>

namespace ipcx::bench {

std::vector<uint8_t> seeded_tile(uint64_t seed)
{
    constexpr size_t prime = 65521;
    std::minstd_rand random(seed + 1);
    std::vector<uint8_t> tile(prime);
    for (uint8_t& byte : tile) {
        byte = static_cast<uint8_t>(guard_byte + 1 + random() % 255);
    }
    return tile;
}

void Inspector::expect_guard_until(uint64_t end)
{
    static const std::vector<uint8_t> guard(64 * kib, guard_byte);
    expect(guard, 0, end - position_);
}

void Inspector::expect(std::span<const uint8_t> tile, uint64_t offset, uint64_t size)
{
    constexpr uint64_t read_size = 4 * mib;
    while (size > 0) {
        if (unread_.empty()) {
            copy_.resize(std::min(read_size, buffer_.size() - position_));
            buffer_.read(position_, copy_);
            unread_ = copy_;
        }
        auto wanted = tile.subspan(offset % tile.size());
        wanted = wanted.first(std::min({size, wanted.size(), unread_.size()}));
        if (!std::equal(wanted.begin(), wanted.end(), unread_.begin())) {
            const auto [right, wrong] =
                std::mismatch(wanted.begin(), wanted.end(), unread_.begin());
            throw std::runtime_error("wrong data: byte " +
                                     std::to_string(position_ + (right - wanted.begin())) + " is " +
                                     std::to_string(*wrong) + ", not " + std::to_string(*right));
        }
        unread_ = unread_.subspan(wanted.size());
        position_ += wanted.size();
        offset += wanted.size();
        size -= wanted.size();
    }
}

} // namespace ipcx::bench
