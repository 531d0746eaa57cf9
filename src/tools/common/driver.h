// The tools call the driver as a program does, and so need entry points that the module lacks.
#pragma once

#include "cuda/driver.h"

namespace ipcx::tools {

// Both throw Unsupported for what this machine lacks, and ipcx::Error for any other failure.
void* driver_function(const char* name);
void require(cuda::Outcome outcome);

} // namespace ipcx::tools

// As IPCX_CU, for any function. The first call loads the driver.
#define IPCX_ANY_CU(name, ...)                                                                     \
    (::ipcx::cuda::Outcome{[] {                                                                    \
                               static void* const found =                                          \
                                   ::ipcx::tools::driver_function(IPCX_QUOTE(name));               \
                               return reinterpret_cast<decltype(&::name)>(found);                  \
                           }()(__VA_ARGS__),                                                       \
                           #name})

#define IPCX_REQUIRE_CU(name, ...) ::ipcx::tools::require(IPCX_ANY_CU(name, __VA_ARGS__))
