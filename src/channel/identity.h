// The identity by which ipcx's processes name each other.
#pragma once

#include <array>
#include <cstdint>

namespace ipcx::channel {

// A random number that names one process. A pid would not do, because pids repeat across namespaces
// and over time.
using Identity = std::array<uint64_t, 2>;

// Returns 128 bits from Linux's random number generator, for use as an identity or a secret.
std::array<uint64_t, 2> draw_random();

// An identity as 32 hexadecimal digits, the form that it has in the name of a socket.
struct IdentityText {
    explicit IdentityText(const Identity& identity);
    [[nodiscard]] const char* c_str() const { return letters.data(); }

    std::array<char, 33> letters{};
};

} // namespace ipcx::channel
