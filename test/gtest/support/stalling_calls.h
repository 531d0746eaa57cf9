// The calls besides frees of linear memory that wait for every kernel, and stall other threads.
#pragma once

#include <cuda.h>

#include <functional>
#include <vector>

namespace ipcx::test {

struct StallingCall {
    const char* name;
    std::function<CUresult()> make; // Once.
};

// Unloads the module again.
template <typename Load, typename... Arguments>
CUresult load_briefly(Load load, Arguments... arguments)
{
    CUmodule module = nullptr;
    const CUresult result = load(&module, arguments...);
    return result == CUDA_SUCCESS ? cuModuleUnload(module) : result;
}

// For the current context. Get them before starting a kernel.
std::vector<StallingCall> stalling_calls();

} // namespace ipcx::test
