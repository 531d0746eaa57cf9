// The copy kernel's entry points and its completion signal.
#include "copy/kernel/copy_share.h"

namespace ipcx::copy::kernel {
namespace {

// Each byte is touched once, so L1 would only be in the way.
struct GlobalMemory {
    __device__ uint8_t load_byte(uint64_t address) const
    {
        return __ldcg(reinterpret_cast<const uint8_t*>(address));
    }

    __device__ void store_byte(uint64_t address, uint8_t value) const
    {
        __stcg(reinterpret_cast<uint8_t*>(address), value);
    }

    __device__ Word load_word(uint64_t address) const
    {
        const ulonglong2 value = __ldcg(reinterpret_cast<const ulonglong2*>(address));
        return {value.x, value.y};
    }

    __device__ void store_word(uint64_t address, Word value) const
    {
        __stcg(reinterpret_cast<ulonglong2*>(address), make_ulonglong2(value.low, value.high));
    }

    // Every block reads this one, so here L1 helps.
    __device__ uint64_t load_cancel_word(uint64_t address) const
    {
        return __ldca(reinterpret_cast<const unsigned long long*>(address));
    }

    __device__ uint64_t swap_cancel_word_if(uint64_t address, uint64_t expected,
                                            uint64_t value) const
    {
        return atomicCAS(reinterpret_cast<unsigned long long*>(address), expected, value);
    }
};

// For one thread of each block, after a fence behind the block's copies.
__device__ __forceinline__ bool is_last_block(const BatchHeader& header)
{
    // Wraps to zero with the last block, ready for the stream's next batch.
    CancelWord* word = reinterpret_cast<CancelWord*>(header.cancel_address);
    return atomicInc(&word->finished_blocks, gridDim.x - 1) == gridDim.x - 1;
}

// `blocks` is how many of them call this.
__device__ __forceinline__ void signal(const BatchHeader& header, uint32_t blocks)
{
    if (header.done_address == 0) {
        return;
    }
    __syncthreads();
    if (threadIdx.x != 0) {
        return;
    }
    if (blocks > 1) {
        __threadfence();
        if (!is_last_block(header)) {
            return;
        }
    }
    __threadfence_system();
    *reinterpret_cast<volatile uint32_t*>(header.done_address) = header.done_value;
}

// Returns whether the batch is copied. If not, the first block has reported its end.
__device__ __forceinline__ bool start(GlobalMemory& memory, const BatchHeader& header)
{
    const bool started =
        __syncthreads_or(threadIdx.x == 0 && may_start(memory, header, gridDim.x)) != 0;
    if (!started && blockIdx.x == 0) {
        signal(header, 1);
    }
    return started;
}

// Whoever sees what the block writes after this, on any GPU, sees what it wrote before.
__device__ __forceinline__ void fence_block()
{
    __syncthreads();
    // The last thread, because it seldom has a load to wait for.
    if (threadIdx.x == blockDim.x - 1) {
        __threadfence_system();
    }
    __syncthreads();
}

// Returns whether the batch has started.
template <typename BlockShape, uint32_t Capacity>
__device__ __forceinline__ bool copy_side_by_side(const Batch<Capacity>& batch, uint32_t block)
{
    GlobalMemory memory;
    const CopyEntry copy = batch.copies[find_copy(batch.copies, batch.header.count, block)];
    if (!start(memory, batch.header)) {
        return false;
    }
    copy_share<BlockShape>(memory, copy, block, threadIdx.x);
    return true;
}

template <typename BlockShape, uint32_t Capacity>
__device__ __forceinline__ void run(const Batch<Capacity>& batch, uint32_t block = blockIdx.x)
{
    if (copy_side_by_side<BlockShape>(batch, block)) {
        signal(batch.header, gridDim.x);
    }
}

} // namespace

extern "C" {
__device__ __align__(sizeof(CancelWord)) CancelWord ipcx_cancel_words[cancel_word_count];
}

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_short(const __grid_constant__ Batch<short_capacity> batch)
{
    run<Wide>(batch);
}

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_medium(const __grid_constant__ Batch<medium_capacity> batch)
{
    run<Wide>(batch);
}

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_long(const __grid_constant__ Batch<long_capacity> batch)
{
    run<Wide>(batch);
}

extern "C" __global__ void __launch_bounds__(Narrow::threads)
    ipcx_copy_bulk(const __grid_constant__ Batch<short_capacity> batch)
{
    run<Narrow>(batch, interleave_halves(blockIdx.x, gridDim.x));
}

// Apart from the others, whose blocks would otherwise need more registers.
extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_serial(const __grid_constant__ Batch<medium_capacity> batch)
{
    const BatchHeader& header = batch.header;
    if (!copy_side_by_side<Wide>(batch, blockIdx.x)) {
        return;
    }
    if (gridDim.x > 1) {
        fence_block();
        if (__syncthreads_or(threadIdx.x == blockDim.x - 1 && is_last_block(header)) == 0) {
            return;
        }
    }
    GlobalMemory memory;
    for (uint32_t index = 0; index < header.serial_count; ++index) {
        copy_serially(memory, batch.copies[header.count + index], threadIdx.x,
                      [] { fence_block(); });
    }
    signal(header, 1);
}

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_listed(const __grid_constant__ ListedBatch batch)
{
    constexpr uint32_t entry_words = sizeof(CopyEntry) / sizeof(uint64_t);
    __shared__ uint64_t entries[tiles_per_listed_block * entry_words];
    GlobalMemory memory;
    const uint32_t first_tile = blockIdx.x * tiles_per_listed_block;
    const uint32_t tiles = min(tiles_per_listed_block, batch.header.count - first_tile);
    // One read over the bus for the whole block, while its first warp asks whether it may start.
    if (const uint32_t word = threadIdx.x - warpSize; word < tiles * entry_words) {
        entries[word] = __ldcv(reinterpret_cast<const unsigned long long*>(batch.list_address) +
                               first_tile * entry_words + word);
    }
    if (!start(memory, batch.header)) {
        return;
    }
    for (uint32_t tile = 0; tile < tiles; ++tile) {
        CopyEntry copy;
        memcpy(&copy, &entries[tile * entry_words], sizeof(copy));
        copy_share(memory, copy, first_tile + tile, threadIdx.x);
    }
    signal(batch.header, gridDim.x);
}

extern "C" __global__ void __launch_bounds__(threads_per_looping_block)
    ipcx_copy_looping(const __grid_constant__ LoopingBatch batch)
{
    __shared__ CopyEntry copies[looping_capacity];
    // The whole list crosses the bus once, so that no search does.
    const uint32_t words = batch.header.count * (sizeof(CopyEntry) / sizeof(uint64_t));
    for (uint32_t word = threadIdx.x; word < words; word += blockDim.x) {
        const uint64_t value =
            __ldcv(reinterpret_cast<const unsigned long long*>(batch.list_address) + word);
        memcpy(reinterpret_cast<char*>(copies) + word * sizeof(value), &value, sizeof(value));
    }
    GlobalMemory memory;
    if (start(memory, batch.header)) {
        copy_in_a_loop(memory, batch, copies, blockIdx.x * blockDim.x + threadIdx.x,
                       gridDim.x * blockDim.x);
        signal(batch.header, gridDim.x);
    }
}

} // namespace ipcx::copy::kernel
