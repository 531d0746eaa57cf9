// The kernels of the program that the benchmark stands in for.
#include <cstdint>

namespace {

__device__ uint64_t nanoseconds_now()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

} // namespace

extern "C" __global__ void occupy(uint64_t nanoseconds)
{
    const uint64_t start = nanoseconds_now();
    while (nanoseconds_now() - start < nanoseconds) {
    }
}

// Reads all of the matrix, which is zero. The store never happens, but keeps the loads.
extern "C" __global__ void __launch_bounds__(1024) decode(uint4* matrix, uint64_t size)
{
    const uint64_t threads = uint64_t{gridDim.x} * blockDim.x;
    uint32_t seen = 0;
#pragma unroll 4
    for (uint64_t word = blockIdx.x * blockDim.x + threadIdx.x; word < size / sizeof(uint4);
         word += threads) {
        const uint4 value = matrix[word];
        seen |= value.x | value.y | value.z | value.w;
    }
    if (seen != 0) {
        matrix->x = seen;
    }
}

// One row for each blockIdx.y, between a halo row above and one below. The sum wraps around, so
// that every step changes the edge rows.
extern "C" __global__ void stencil(const uint32_t* in, uint32_t* out, uint32_t width)
{
    const uint32_t column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column < width) {
        const uint64_t row = (blockIdx.y + 1ULL) * width;
        const uint32_t left = column == 0 ? width - 1 : column - 1;
        const uint32_t right = column + 1 == width ? 0 : column + 1;
        out[row + column] = 3 * in[row + column] + in[row + left] + in[row + right] +
                            in[row - width + column] + in[row + width + column] + 1;
    }
}
