// Who a process is. Pids repeat, across namespaces and over time; these do not.
#pragma once

#include <array>
#include <cstdint>

namespace ipcx::channel {

using Identity = std::array<uint64_t, 2>;

// 128 bits from the kernel's generator, for an identity or a secret.
std::array<uint64_t, 2> draw_random();

struct IdentityText {
    explicit IdentityText(const Identity& identity);
    [[nodiscard]] const char* c_str() const { return letters.data(); }

    std::array<char, 33> letters{};
};

} // namespace ipcx::channel
