// Defines the launch parameters of the copy kernel, which makes a batch of copies in one launch.
// The host code, the device code and simcuda (the tests' simulated driver) share these definitions.
#pragma once

#include <cstdint>

namespace ipcx::copy::kernel {

// The kernel loads and stores words of this many bytes.
inline constexpr uint32_t word_bytes = 16;

// The shape of a thread block, which decides how many bytes of a copy one block moves. That share
// of a copy is called a tile.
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

// Most batches use wide blocks, because a grid of few blocks ends soonest. From some tens of
// megabytes on, narrow blocks keep the GPU's memory busier.
using Wide = Shape<256, 4>;
using Narrow = Shape<128, 2>;

inline constexpr uint32_t threads_per_block = Wide::threads;

// Lets the host cancel batches that have been launched but have not started. Each stream has one of
// these records, called its cancel word, in device memory. The name has nothing to do with
// `word_bytes`. The first block of a batch to run starts the whole batch, unless the host has
// cancelled it by then. So a batch is either copied entirely or not touched at all.
struct CancelWord {
    uint32_t started;         // The sequence number of the last batch that has started.
    uint32_t cancelled;       // No batch up to this sequence number may start any more.
    uint32_t finished_blocks; // Counts the running batch's blocks, to find the last to finish.
    // The host writes `cancelled` with a 2D copy of two rows, because the driver makes a plain copy
    // this short wait for the process's time slice on the GPU. The second row lands here.
    uint32_t unused;
};

// The cancel words are an array in the kernel's module, so that they need no allocation on a GPU
// whose memory is full.
inline constexpr uint32_t cancel_word_count = 4096;
inline constexpr const char* cancel_words_name = "ipcx_cancel_words";

// One copy of a batch, as the kernel reads it.
struct CopyEntry {
    uint64_t to;
    uint64_t from;
    uint32_t length;
    // The number of the copy's first tile. The numbers ascend through the batch, so that a block
    // can search for its copy.
    uint32_t first_block;
};

// A serial copy is one that must follow the earlier copies of its batch. If its `first_block` has
// this value, it may load at once, and only its stores wait for those copies.
inline constexpr uint32_t may_read_early = 1;

// The parameters that every launch has.
struct BatchHeader {
    uint64_t cancel_address; // The address of the stream's CancelWord.
    uint64_t done_address;   // If not zero, the last block to finish stores `done_value` there.
    uint32_t done_value;
    uint32_t seq;   // The batch's sequence number on its stream.
    uint32_t count; // The number of copies that run in parallel.
    // The number of serial copies. They come after the parallel copies, and the last block to
    // finish makes them one by one.
    uint32_t serial_count;
};

// The parameters of a batch whose copies fit in the launch parameters.
template <uint32_t Capacity>
struct Batch {
    BatchHeader header;
    CopyEntry copies[Capacity]; // NOLINT(modernize-avoid-c-arrays): std::array is not device code.
};

// The parameters of a batch that has more copies than the launch parameters can hold. Its list of
// copies is in pinned host memory. The copies are divided into tiles of the shape Wide. The list
// has an entry for each tile, because a search would cross the bus at every step, and
// `header.count` counts those tiles. Reads over the bus set the pace, so a block fetches several
// entries at once.
struct ListedBatch {
    BatchHeader header;
    uint64_t list_address;
};

inline constexpr uint32_t tiles_per_listed_block = 4;

// The parameters of a batch that crosses a link, to another GPU or to the host. The link is far
// slower than the GPU, so a grid that took every SM would hold them while it waits. A looping grid
// has only the few blocks that fill the link, and loops over the tiles. Each block works on 16
// tiles at once, so that copies of 4 KiB keep all of its threads busy. The list of copies is in
// pinned host memory, and has an entry for each copy.
struct LoopingBatch {
    BatchHeader header;
    uint64_t list_address;
    uint64_t tiles;
};

using LoopingTile = Shape<64, 4>;
inline constexpr uint32_t threads_per_looping_block = 1024;
inline constexpr uint32_t looping_capacity = 1024;

// A batch of at most this many bytes frees its SMs within a few microseconds, whatever its grid.
inline constexpr uint64_t longest_brief_batch = 128 << 10;

// A launch costs more the larger its parameters are, so Batch comes in three capacities.
inline constexpr uint32_t short_capacity = 8;
inline constexpr uint32_t medium_capacity = 48;
inline constexpr uint32_t long_capacity = 160;
inline constexpr const char* short_name = "ipcx_copy_short";
inline constexpr const char* medium_name = "ipcx_copy_medium";
inline constexpr const char* long_name = "ipcx_copy_long";
// This entry point takes a Batch<short_capacity>, and copies it with narrow blocks.
inline constexpr const char* bulk_name = "ipcx_copy_bulk";
// This entry point takes a Batch<medium_capacity> that has serial copies.
inline constexpr const char* serial_name = "ipcx_copy_serial";
// These two entry points take a ListedBatch and a LoopingBatch.
inline constexpr const char* listed_name = "ipcx_copy_listed";
inline constexpr const char* looping_name = "ipcx_copy_looping";

static_assert(sizeof(Batch<long_capacity>) <= 4096, "the parameter limit of every architecture");

constexpr uint32_t blocks_for(uint32_t length)
{
    return Wide::blocks_for(length);
}

// A serial copy is made by one wide block, so it can be no longer than one tile.
inline constexpr uint32_t longest_serial_copy = Wide::threads * Wide::words_per_thread * word_bytes;

} // namespace ipcx::copy::kernel
