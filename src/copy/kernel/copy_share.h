// Implements the work of one thread of the copy kernel. The code is compiled both for the device
// and for simcuda (the tests' simulated driver), which each supply their own `Memory` type for
// loads and stores.
#pragma once

#include "copy/kernel/batch.h"

#ifdef __CUDACC__
#define IPCX_KERNEL_CODE __device__ __forceinline__
#else
#define IPCX_KERNEL_CODE inline
#endif

namespace ipcx::copy::kernel {

struct alignas(word_bytes) Word {
    uint64_t low;
    uint64_t high;
};

// Gives the 16 bytes that start `shift` (1 to 15) bytes into `first` and continue in `second`.
IPCX_KERNEL_CODE Word straddle(Word first, Word second, uint32_t shift)
{
    const bool upper = shift >= 8;
    const uint64_t left = upper ? first.high : first.low;
    const uint64_t middle = upper ? second.low : first.high;
    const uint64_t right = upper ? second.high : second.low;
    const uint32_t bits = (shift % 8) * 8;
    if (bits == 0) {
        return {left, middle};
    }
    return {(left >> bits) | (middle << (64 - bits)), (middle >> bits) | (right << (64 - bits))};
}

// Divides a copy into a head of single bytes, words that are aligned at the destination, and a tail
// of single bytes. The head and the tail are long enough that no aligned load reaches outside the
// source.
struct Split {
    uint32_t head;
    uint32_t words;
    uint32_t shift; // How far the source of each word lies past an aligned address.
};

IPCX_KERNEL_CODE Split split(const CopyEntry& copy)
{
    const auto shift = static_cast<uint32_t>((copy.from - copy.to) % word_bytes);
    auto head = static_cast<uint32_t>((0 - copy.to) % word_bytes);
    if (head < shift) {
        head += word_bytes;
    }
    const uint32_t overhang = (word_bytes - shift) % word_bytes;
    if (copy.length < head + overhang + word_bytes) {
        return {0, 0, shift};
    }
    return {head, (copy.length - head - overhang) / word_bytes, shift};
}

// Gives the index of the copy to which the tile with the number `block` belongs.
IPCX_KERNEL_CODE uint32_t find_copy(const CopyEntry* copies, uint32_t count, uint32_t block)
{
    // Most batches hold only copies of one block each.
    if (block < count && copies[block].first_block == block) {
        return block;
    }
    uint32_t low = 0;
    uint32_t high = count;
    while (high - low > 1) {
        const uint32_t middle = (low + high) / 2;
        if (copies[middle].first_block <= block) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

// Gives the tile that a block of the bulk entry point copies, so that the grid works through both
// halves of the batch at once. The driver maps some allocations in small pages, and the work in one
// half hides the page table misses of the other.
IPCX_KERNEL_CODE uint32_t interleave_halves(uint32_t block, uint32_t blocks)
{
    return block % 2 * (blocks - blocks / 2) + block / 2;
}

// Returns true if the batch has started, and starts it unless the host has cancelled it. One thread
// of each block calls this function before the block touches any buffer.
//
// A batch that has started or was cancelled stays so, and therefore `load_cancel_word` may give an
// old value. The blocks of a small grid guess the word's value instead, to save a trip to memory.
template <typename Memory>
IPCX_KERNEL_CODE bool may_start(Memory& memory, const BatchHeader& header, uint32_t blocks)
{
    // Starting a batch also advances `cancelled`, so that it never falls far enough behind to wrap.
    const uint64_t open = header.seq | (uint64_t{header.seq - 1} << 32);
    const uint64_t as_last_left = (header.seq - 1) | (uint64_t{header.seq - 2} << 32);
    uint64_t word = blocks <= 128 ? as_last_left : memory.load_cancel_word(header.cancel_address);
    while (static_cast<uint32_t>(word) != header.seq) {
        if (static_cast<int32_t>(static_cast<uint32_t>(word >> 32) - header.seq) >= 0) {
            return false;
        }
        const uint64_t found = memory.swap_cancel_word_if(header.cancel_address, word, open);
        word = found == word ? open : found;
    }
    return true;
}

struct Nothing {
    IPCX_KERNEL_CODE void operator()() const {}
};

// Copies one thread's share of the tile with the number `block`. The function calls `before_stores`
// between its loads and its stores.
template <typename BlockShape = Wide, typename Memory, typename Step = Nothing>
IPCX_KERNEL_CODE void copy_share(Memory& memory, const CopyEntry copy, uint32_t block,
                                 uint32_t thread, Step before_stores = {})
{
    constexpr uint32_t threads = BlockShape::threads;
    constexpr uint32_t words_per_thread = BlockShape::words_per_thread;
    const Split parts = split(copy);
    const uint32_t tile = block - copy.first_block;
    const uint32_t first_word = tile * threads * words_per_thread + thread;
    const uint64_t to = copy.to + parts.head;
    const uint64_t from = copy.from + parts.head - parts.shift;

    // All loads come before the first store, so that they are in flight together.
    Word words[words_per_thread] = {}; // NOLINT(modernize-avoid-c-arrays)
    Word next[words_per_thread] = {};  // NOLINT(modernize-avoid-c-arrays)
    for (uint32_t i = 0; i < words_per_thread; ++i) {
        const uint64_t word = first_word + i * threads;
        if (word < parts.words) {
            words[i] = memory.load_word(from + word * word_bytes);
            if (parts.shift != 0) {
                next[i] = memory.load_word(from + (word + 1) * word_bytes);
            }
        }
    }
    const uint32_t body_bytes = parts.words * word_bytes;
    const bool has_byte = tile == 0 && thread < copy.length - body_bytes;
    const uint32_t offset = thread < parts.head ? thread : thread + body_bytes;
    const uint8_t byte = has_byte ? memory.load_byte(copy.from + offset) : 0;

    before_stores();
    for (uint32_t i = 0; i < words_per_thread; ++i) {
        const uint64_t word = first_word + i * threads;
        if (word < parts.words) {
            memory.store_word(to + word * word_bytes,
                              parts.shift == 0 ? words[i]
                                               : straddle(words[i], next[i], parts.shift));
        }
    }
    if (has_byte) {
        memory.store_byte(copy.to + offset, byte);
    }
}

// Copies one thread's share of a looping batch. `thread` is the thread's index in the whole grid,
// which has `threads` threads.
template <typename Memory>
IPCX_KERNEL_CODE void copy_in_a_loop(Memory& memory, const LoopingBatch& batch,
                                     const CopyEntry* copies, uint32_t thread, uint32_t threads)
{
    for (uint32_t tile = thread / LoopingTile::threads; tile < batch.tiles;
         tile += threads / LoopingTile::threads) {
        copy_share<LoopingTile>(memory, copies[find_copy(copies, batch.header.count, tile)], tile,
                                thread % LoopingTile::threads);
    }
}

// Copies one thread's share of a serial copy, which one wide block makes alone. `fence` orders the
// block's earlier accesses before its later accesses. A copy that may read early loads before the
// fence, so that its loads overlap the wait.
template <typename Memory, typename Step>
IPCX_KERNEL_CODE void copy_serially(Memory& memory, const CopyEntry copy, uint32_t thread,
                                    Step fence)
{
    const bool reads_early = copy.first_block == may_read_early;
    if (!reads_early) {
        fence();
    }
    copy_share(memory, copy, copy.first_block, thread, [&] {
        if (reads_early) {
            fence();
        }
    });
}

} // namespace ipcx::copy::kernel
