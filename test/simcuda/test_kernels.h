// The test kernels, which the tests carry as PTX and simcuda runs by name.
#pragma once

#include <cstdint>

namespace simcuda::test_kernels {

// (u64 word, u32 value, u64 status, u64 limit_ns): runs until the 32-bit word holds the value or
// the time is up, and keeps a WaitStatus at `status`.
inline constexpr const char* wait_name = "test_wait";

enum class WaitStatus : uint32_t { pending, running, released, timed_out };

// (u64 to, u64 from): copies one 32-bit word, so it faults on an address that it cannot reach.
inline constexpr const char* move_word_name = "test_move_word";

// (u64 unused): does nothing.
inline constexpr const char* nothing_name = "test_nothing";

} // namespace simcuda::test_kernels
