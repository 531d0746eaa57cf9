// The plugin's kernels: its own copy logic, with what copy.cu adds to it on a GPU.
#include "copy/kernel/copy_share.h"
#include "simcuda/core/kernel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

namespace simcuda {
namespace {

namespace kernel = ipcx::copy::kernel;

struct CheckedMemory {
    uint8_t load_byte(uint64_t address) const { return memory.load<uint8_t>(address); }
    void store_byte(uint64_t address, uint8_t value) const { memory.store(address, value); }
    kernel::Word load_word(uint64_t address) const { return memory.load<kernel::Word>(address); }
    void store_word(uint64_t address, kernel::Word value) const { memory.store(address, value); }

    uint64_t load_cancel_word(uint64_t address) const { return cancel_word(address).load(); }
    uint64_t swap_cancel_word_if(uint64_t address, uint64_t expected, uint64_t value) const
    {
        cancel_word(address).compare_exchange_strong(expected, value);
        return expected;
    }

    std::atomic_ref<uint64_t> cancel_word(uint64_t address) const
    {
        const std::span<std::byte> bytes = memory.writable(address);
        require(address % 8 == 0 && bytes.size() >= sizeof(kernel::CancelWord),
                CUDA_ERROR_ILLEGAL_ADDRESS);
        return std::atomic_ref(*reinterpret_cast<uint64_t*>(bytes.data()));
    }

    DeviceMemory& memory;
};

// The blocks share `tiles` among them, `tiles_per_block` at a time.
template <typename BlockShape, typename CopyOfTile>
void run_blocks(const Launch& launch, DeviceMemory& memory, const kernel::BatchHeader& header,
                uint32_t tiles, uint32_t tiles_per_block, CopyOfTile copy_of_tile,
                std::span<const kernel::CopyEntry> serial = {})
{
    CheckedMemory checked{memory};
    const auto on_each_thread = [&](auto step) {
        for (uint32_t thread = 0; thread < launch.threads_per_block; ++thread) {
            step(thread);
        }
    };
    // A GPU keeps no order among blocks. Backwards, any two copies that need one get the wrong one.
    bool started = false;
    for (uint32_t tile = std::min(tiles, launch.blocks * tiles_per_block); tile-- > 0;) {
        started = kernel::may_start(checked, header, launch.blocks);
        if (started) {
            on_each_thread([&, copy = copy_of_tile(tile)](uint32_t thread) {
                kernel::copy_share<BlockShape>(checked, copy, tile, thread);
            });
        }
    }
    for (const kernel::CopyEntry& copy : serial.first(started ? serial.size() : 0)) {
        on_each_thread([&](uint32_t thread) {
            kernel::copy_serially(checked, copy, thread, kernel::Nothing());
        });
    }
    if (header.done_address != 0) {
        memory.publish(header.done_address, header.done_value);
    }
}

template <typename BlockShape, uint32_t Capacity, bool HasSerial>
void run_batch(const Launch& launch, DeviceMemory& memory)
{
    const auto batch = launch.parameter<kernel::Batch<Capacity>>(0);
    require(batch.header.count + batch.header.serial_count <= Capacity, CUDA_ERROR_ILLEGAL_ADDRESS);
    run_blocks<BlockShape>(
        launch, memory, batch.header, launch.blocks, 1,
        [&](uint32_t block) {
            return batch.copies[kernel::find_copy(batch.copies, batch.header.count, block)];
        },
        {batch.copies + batch.header.count, HasSerial ? batch.header.serial_count : 0});
}

kernel::CopyEntry listed_copy(DeviceMemory& memory, uint64_t list, uint32_t index)
{
    const uint64_t entry = list + index * sizeof(kernel::CopyEntry);
    return std::bit_cast<kernel::CopyEntry>(std::array{memory.load<uint64_t>(entry),
                                                       memory.load<uint64_t>(entry + 8),
                                                       memory.load<uint64_t>(entry + 16)});
}

void run_listed_batch(const Launch& launch, DeviceMemory& memory)
{
    const auto batch = launch.parameter<kernel::ListedBatch>(0);
    const auto copy_of_tile = [&](uint32_t tile) {
        return listed_copy(memory, batch.list_address, tile);
    };
    run_blocks<kernel::Wide>(launch, memory, batch.header, batch.header.count,
                             kernel::tiles_per_listed_block, copy_of_tile);
}

void run_looping_batch(const Launch& launch, DeviceMemory& memory)
{
    const auto batch = launch.parameter<kernel::LoopingBatch>(0);
    require(batch.header.count <= kernel::looping_capacity, CUDA_ERROR_ILLEGAL_ADDRESS);
    std::vector<kernel::CopyEntry> copies;
    for (uint32_t index = 0; index < batch.header.count; ++index) {
        copies.push_back(listed_copy(memory, batch.list_address, index));
    }
    CheckedMemory checked{memory};
    const uint32_t threads = launch.blocks * launch.threads_per_block;
    for (uint32_t thread = kernel::may_start(checked, batch.header, launch.blocks) ? threads : 0;
         thread-- != 0;) {
        kernel::copy_in_a_loop(checked, batch, copies.data(), thread, threads);
    }
    if (batch.header.done_address != 0) {
        memory.publish(batch.header.done_address, batch.header.done_value);
    }
}

template <typename BlockShape, uint32_t Capacity, bool HasSerial = false>
Kernel batch_kernel(const char* name)
{
    return {name,
            {sizeof(kernel::Batch<Capacity>)},
            BlockShape::threads,
            run_batch<BlockShape, Capacity, HasSerial>};
}

} // namespace

size_t ipcx_variable_size(std::string_view name)
{
    return name == kernel::cancel_words_name
               ? kernel::cancel_word_count * sizeof(kernel::CancelWord)
               : 0;
}

std::vector<Kernel> ipcx_kernel_table()
{
    return {batch_kernel<kernel::Wide, kernel::short_capacity>(kernel::short_name),
            batch_kernel<kernel::Wide, kernel::medium_capacity>(kernel::medium_name),
            batch_kernel<kernel::Wide, kernel::long_capacity>(kernel::long_name),
            batch_kernel<kernel::Narrow, kernel::short_capacity>(kernel::bulk_name),
            batch_kernel<kernel::Wide, kernel::medium_capacity, true>(kernel::serial_name),
            {kernel::listed_name,
             {sizeof(kernel::ListedBatch)},
             kernel::threads_per_block,
             run_listed_batch},
            {kernel::looping_name,
             {sizeof(kernel::LoopingBatch)},
             kernel::threads_per_looping_block,
             run_looping_batch}};
}

} // namespace simcuda
