// The plugin's kernels: its own copy logic, with what copy.cu adds to it on a GPU.
#include "copy/kernel/copy_share.h"
#include "simcuda/core/kernel.h"

namespace simcuda {
namespace {

namespace kernel = ipcx::copy::kernel;

struct CheckedMemory {
    uint8_t load_byte(uint64_t address) const { return memory.load<uint8_t>(address); }
    void store_byte(uint64_t address, uint8_t value) const { memory.store(address, value); }
    kernel::Word load_word(uint64_t address) const { return memory.load<kernel::Word>(address); }
    void store_word(uint64_t address, kernel::Word value) const { memory.store(address, value); }

    DeviceMemory& memory;
};

template <uint32_t Capacity>
void run_batch(const Launch& launch, DeviceMemory& memory)
{
    const auto batch = launch.parameter<kernel::Batch<Capacity>>(0);
    require(batch.header.count <= Capacity && batch.header.counter < kernel::counter_count,
            CUDA_ERROR_ILLEGAL_ADDRESS);
    CheckedMemory checked{memory};
    // A GPU keeps no order among blocks. Running them backwards exposes code that relies on one.
    for (uint32_t block = launch.blocks; block-- > 0;) {
        for (uint32_t thread = 0; thread < launch.threads_per_block; ++thread) {
            kernel::copy_share(checked, batch.copies, batch.header.count, block, thread);
        }
    }
    memory.publish(batch.header.done_address, batch.header.done_value);
}

template <uint32_t Capacity>
Kernel batch_kernel(const char* name)
{
    return {
        name, {sizeof(kernel::Batch<Capacity>)}, kernel::threads_per_block, run_batch<Capacity>};
}

} // namespace

std::vector<Kernel> ipcx_kernel_table()
{
    return {batch_kernel<kernel::short_capacity>(kernel::short_name),
            batch_kernel<kernel::long_capacity>(kernel::long_name)};
}

} // namespace simcuda
