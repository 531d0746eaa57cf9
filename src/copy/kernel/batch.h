// The copy kernel's launch parameters, shared by the host, the device and simcuda.
#pragma once

#include <cstdint>

namespace ipcx::copy::kernel {

inline constexpr uint32_t threads_per_block = 256;
inline constexpr uint32_t word_bytes = 16;
inline constexpr uint32_t words_per_thread = 4;
inline constexpr uint32_t bytes_per_block = threads_per_block * words_per_thread * word_bytes;

// The module holds this many counters of finished blocks; each stream uses one of its own.
inline constexpr uint32_t counter_count = 4096;

struct Copy {
    uint64_t to;
    uint64_t from;
    uint32_t length;
    uint32_t first_block; // Ascending through the batch, so that a block can search for its copy.
};

struct BatchHeader {
    uint64_t done_address; // The last block to finish stores `done_value` in this 32-bit word.
    uint32_t done_value;
    uint16_t counter;
    uint16_t count;
};

template <uint32_t Capacity>
struct Batch {
    BatchHeader header;
    Copy copies[Capacity]; // NOLINT(modernize-avoid-c-arrays): std::array is not device code.
};

// A launch costs more the larger its parameters are, so there are two sizes.
inline constexpr uint32_t short_capacity = 8;
inline constexpr uint32_t long_capacity = 160;
inline constexpr const char* short_name = "ipcx_copy_short";
inline constexpr const char* long_name = "ipcx_copy_long";

static_assert(sizeof(Batch<long_capacity>) <= 4096, "the parameter limit of every architecture");

constexpr uint32_t blocks_for(uint32_t length)
{
    return (length + bytes_per_block - 1) / bytes_per_block;
}

} // namespace ipcx::copy::kernel
