// The copy kernel's launch parameters, shared by the host, the device and simcuda.
#pragma once

#include <cstdint>

namespace ipcx::copy::kernel {

inline constexpr uint32_t word_bytes = 16;

// How much of a copy one block takes.
template <uint32_t Threads, uint32_t WordsPerThread>
struct Shape {
    static constexpr uint32_t threads = Threads;
    static constexpr uint32_t words_per_thread = WordsPerThread;

    static constexpr uint32_t blocks_for(uint32_t length)
    {
        constexpr uint32_t bytes_per_block = Threads * WordsPerThread * word_bytes;
        return (length + bytes_per_block - 1) / bytes_per_block;
    }
};

// Few blocks end a batch soonest. From some tens of megabytes on, small ones keep memory busier.
using Wide = Shape<256, 4>;
using Narrow = Shape<128, 2>;

inline constexpr uint32_t threads_per_block = Wide::threads;

// In device memory, one for each stream. The first block of a batch to run starts the whole batch,
// unless the host has cancelled it by then; so a batch is copied entirely or not touched at all.
struct CancelWord {
    uint32_t started;   // The sequence number of the last batch that has started.
    uint32_t cancelled; // No batch up to this one starts any more.
    uint32_t finished_blocks;
    uint32_t unused; // Takes the second row of the copy that writes `cancelled`.
};

// They are part of the module, so that a full GPU has room for them.
inline constexpr uint32_t cancel_word_count = 4096;
inline constexpr const char* cancel_words_name = "ipcx_cancel_words";

struct CopyEntry {
    uint64_t to;
    uint64_t from;
    uint32_t length;
    uint32_t first_block; // Ascending through the batch, so that a block can search for its copy.
};

// As the `first_block` of a serial copy: only its stores have to wait for the earlier copies.
inline constexpr uint32_t may_read_early = 1;

struct BatchHeader {
    uint64_t cancel_address;
    uint64_t done_address; // If not zero, the last block to finish stores `done_value` there.
    uint32_t done_value;
    uint32_t seq;
    uint32_t count;        // Of the copies that run side by side.
    uint32_t serial_count; // Of those after them, which the last block to finish makes one by one.
};

template <uint32_t Capacity>
struct Batch {
    BatchHeader header;
    CopyEntry copies[Capacity]; // NOLINT(modernize-avoid-c-arrays): std::array is not device code.
};

// For more copies than the parameters hold. The list, in pinned host memory, has an entry for each
// tile (a wide block's share of a copy), because a search would cross the bus at every step. Reads
// over the bus set the pace, so a block fetches several entries at once. `count` is in tiles.
struct ListedBatch {
    BatchHeader header;
    uint64_t list_address;
};

inline constexpr uint32_t tiles_per_listed_block = 4;

// For a batch that crosses a link. The link is far slower than the GPU, so a grid that took every
// SM would hold them while it waits. This grid has only the few blocks that fill the link, and
// loops over the tiles. Each block works on 16 tiles at once, so that copies of 4 KiB keep all of
// its threads busy. The list, in pinned host memory, has an entry for each copy.
struct LoopingBatch {
    BatchHeader header;
    uint64_t list_address;
    uint64_t tiles;
};

using LoopingTile = Shape<64, 4>;
inline constexpr uint32_t threads_per_looping_block = 1024;
inline constexpr uint32_t looping_capacity = 1024;

// A batch of no more than this leaves the SMs within a few microseconds, whatever its grid.
inline constexpr uint64_t longest_brief_batch = 128 << 10;

// A launch costs more the larger its parameters are, so there are three sizes.
inline constexpr uint32_t short_capacity = 8;
inline constexpr uint32_t medium_capacity = 48;
inline constexpr uint32_t long_capacity = 160;
inline constexpr const char* short_name = "ipcx_copy_short";
inline constexpr const char* medium_name = "ipcx_copy_medium";
inline constexpr const char* long_name = "ipcx_copy_long";
inline constexpr const char* bulk_name = "ipcx_copy_bulk";     // A short batch in narrow blocks.
inline constexpr const char* serial_name = "ipcx_copy_serial"; // A medium batch with serial copies.
inline constexpr const char* listed_name = "ipcx_copy_listed";
inline constexpr const char* looping_name = "ipcx_copy_looping";

static_assert(sizeof(Batch<long_capacity>) <= 4096, "the parameter limit of every architecture");

constexpr uint32_t blocks_for(uint32_t length)
{
    return Wide::blocks_for(length);
}

// A serial copy is one block's share.
inline constexpr uint32_t longest_serial_copy = Wide::threads * Wide::words_per_thread * word_bytes;

} // namespace ipcx::copy::kernel
