// The copy kernel's entry points and its completion signal.
#include "copy/kernel/copy_share.h"

namespace ipcx::copy::kernel {
namespace {

__device__ uint32_t finished_blocks[counter_count];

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
};

template <uint32_t Capacity>
__device__ __forceinline__ void run(const Batch<Capacity>& batch)
{
    GlobalMemory memory;
    copy_share(memory, batch.copies, batch.header.count, blockIdx.x, threadIdx.x);
    __syncthreads();
    if (threadIdx.x != 0) {
        return;
    }
    if (gridDim.x > 1) {
        __threadfence();
        // Wraps to zero with the last block, ready for the stream's next batch.
        if (atomicInc(&finished_blocks[batch.header.counter], gridDim.x - 1) != gridDim.x - 1) {
            return;
        }
    }
    __threadfence_system();
    *reinterpret_cast<volatile uint32_t*>(batch.header.done_address) = batch.header.done_value;
}

} // namespace

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_short(const __grid_constant__ Batch<short_capacity> batch)
{
    run(batch);
}

extern "C" __global__ void __launch_bounds__(threads_per_block)
    ipcx_copy_long(const __grid_constant__ Batch<long_capacity> batch)
{
    run(batch);
}

} // namespace ipcx::copy::kernel
