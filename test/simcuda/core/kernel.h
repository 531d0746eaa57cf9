// simcuda runs no device code. A kernel is a host function, found by the name that it has on a GPU.
#pragma once

#include "simcuda/core/device_memory.h"

#include <string_view>
#include <vector>

namespace simcuda {

struct Launch {
    uint32_t blocks = 0;
    uint32_t threads_per_block = 0;
    std::vector<std::vector<std::byte>> parameters;

    template <typename Value>
    Value parameter(size_t index) const
    {
        Value value;
        require(parameters.at(index).size() == sizeof(value), CUDA_ERROR_LAUNCH_FAILED);
        std::memcpy(&value, parameters[index].data(), sizeof(value));
        return value;
    }
};

struct Kernel {
    std::string_view name;
    std::vector<size_t> parameter_sizes;
    uint32_t max_threads_per_block;
    void (*run)(const Launch& launch, DeviceMemory& memory); // Does the work of the whole grid.
};

// The size of one of the plugin's `__device__` variables, or 0.
size_t ipcx_variable_size(std::string_view name);

std::vector<Kernel> ipcx_kernel_table();
std::vector<Kernel> test_kernel_table();

} // namespace simcuda
