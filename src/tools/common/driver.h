// Calls any function of the CUDA driver. The tools use CUDA as an application does, and so need
// entry points that the plugin's table in cuda/driver.h lacks.
#pragma once

#include "cuda/driver.h"

namespace ipcx::tools {

// Both throw Unsupported for what this machine lacks, and ipcx::Error for any other failure.
void* driver_function(const char* name);
void require(cuda::Outcome outcome);

} // namespace ipcx::tools

// Calls the driver function `name` and gives its Outcome. Unlike with IPCX_CU, the function need
// not be in the plugin's table. The first call loads the driver.
#define IPCX_ANY_CU(name, ...)                                                                     \
    (::ipcx::cuda::Outcome{[] {                                                                    \
                               static void* const found =                                          \
                                   ::ipcx::tools::driver_function(IPCX_QUOTE(name));               \
                               return reinterpret_cast<decltype(&::name)>(found);                  \
                           }()(__VA_ARGS__),                                                       \
                           #name})

#define IPCX_REQUIRE_CU(name, ...) ::ipcx::tools::require(IPCX_ANY_CU(name, __VA_ARGS__))
