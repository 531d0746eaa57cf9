// Loads GPU code, such as ipcx's copy kernel, into a context.
#pragma once

#include "cuda/context.h"

namespace ipcx::cuda {

// Gives access to the kernels and global variables of one code image. A Module owns the CUmodule.
// Both loading and unloading wait for the context's running kernels.
class Module {
public:
    // `context` must be current, both here and in the calls of `function` and `global`.
    Module(const Context& context, const void* image);
    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;
    ~Module();

    // `function` looks up a kernel, and `global` looks up the device address of a global variable.
    // Both throw if the driver refuses.
    [[nodiscard]] CUfunction function(const char* name) const;
    [[nodiscard]] uint64_t global(const char* name) const;

private:
    Context context_;
    CUmodule handle_ = nullptr;
};

} // namespace ipcx::cuda
