#include "simcuda/test_kernels.h"

#include "simcuda/core/kernel.h"
#include "simcuda/core/settings.h"

#include <thread>

namespace simcuda {
namespace {

using test_kernels::WaitStatus;

void wait(const Launch& launch, DeviceMemory& memory)
{
    const auto word = launch.parameter<uint64_t>(0);
    const auto value = launch.parameter<uint32_t>(1);
    const auto report = [&](WaitStatus status) {
        memory.publish(launch.parameter<uint64_t>(2), static_cast<uint32_t>(status));
    };
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::nanoseconds(launch.parameter<int64_t>(3));
    report(WaitStatus::running);
    while (memory.poll(word) != value) {
        if (std::chrono::steady_clock::now() >= deadline) {
            report(WaitStatus::timed_out);
            return;
        }
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    report(WaitStatus::released);
}

void move_word(const Launch& launch, DeviceMemory& memory)
{
    memory.publish(launch.parameter<uint64_t>(0), memory.poll(launch.parameter<uint64_t>(1)));
}

void nothing(const Launch& /*launch*/, DeviceMemory& /*memory*/) {}

} // namespace

std::vector<Kernel> test_kernel_table()
{
    return {{test_kernels::wait_name, {8, 4, 8, 8}, max_threads_per_block, wait},
            {test_kernels::move_word_name, {8, 8}, max_threads_per_block, move_word},
            {test_kernels::nothing_name, {8}, max_threads_per_block, nothing}};
}

} // namespace simcuda
