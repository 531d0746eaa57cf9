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
    __device__ uint64_t load_gate(uint64_t address) const
    {
        return __ldca(reinterpret_cast<const unsigned long long*>(address));
    }

    __device__ uint64_t swap_gate_if(uint64_t address, uint64_t expected, uint64_t value) const
    {
        return atomicCAS(reinterpret_cast<unsigned long long*>(address), expected, value);
    }
};

__device__ __forceinline__ void signal(const BatchHeader& header, bool admitted)
{
    if (header.done_address == 0) {
        return;
    }
    __syncthreads();
    if (threadIdx.x != 0 || (!admitted && blockIdx.x != 0)) {
        return;
    }
    if (admitted && gridDim.x > 1) {
        __threadfence();
        // Wraps to zero with the last block, ready for the stream's next batch.
        Gate* gate = reinterpret_cast<Gate*>(header.gate_address);
        if (atomicInc(&gate->finished_blocks, gridDim.x - 1) != gridDim.x - 1) {
            return;
        }
    }
    __threadfence_system();
    *reinterpret_cast<volatile uint32_t*>(header.done_address) = header.done_value;
}

template <typename BlockShape, uint32_t Capacity>
__device__ __forceinline__ void run(const Batch<Capacity>& batch, uint32_t block = blockIdx.x)
{
    GlobalMemory memory;
    const Copy copy = batch.copies[find_copy(batch.copies, batch.header.count, block)];
    const bool admitted =
        __syncthreads_or(threadIdx.x == 0 && is_admitted(memory, batch.header, gridDim.x));
    if (admitted) {
        copy_share<BlockShape>(memory, copy, block, threadIdx.x);
    }
    signal(batch.header, admitted);
}

} // namespace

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

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_listed(const __grid_constant__ ListedBatch batch)
{
    constexpr uint32_t entry_words = sizeof(Copy) / sizeof(uint64_t);
    __shared__ uint64_t entries[tiles_per_listed_block * entry_words];
    GlobalMemory memory;
    const uint32_t first_tile = blockIdx.x * tiles_per_listed_block;
    const uint32_t tiles = min(tiles_per_listed_block, batch.header.count - first_tile);
    // One read over the bus for the whole block, while its first warp is at the gate.
    if (const uint32_t word = threadIdx.x - warpSize; word < tiles * entry_words) {
        entries[word] = __ldcv(reinterpret_cast<const unsigned long long*>(batch.list_address) +
                               first_tile * entry_words + word);
    }
    const bool admitted =
        __syncthreads_or(threadIdx.x == 0 && is_admitted(memory, batch.header, gridDim.x));
    for (uint32_t tile = 0; admitted && tile < tiles; ++tile) {
        Copy copy;
        memcpy(&copy, &entries[tile * entry_words], sizeof(copy));
        copy_share(memory, copy, first_tile + tile, threadIdx.x);
    }
    signal(batch.header, admitted);
}

} // namespace ipcx::copy::kernel
