#pragma once

#include "cuda/context.h"

namespace ipcx::cuda {

// Loading and unloading wait for the context's running kernels.
class Module {
public:
    // `context` is current, here and for the look-ups.
    Module(const Context& context, const void* image);
    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;
    ~Module();

    [[nodiscard]] CUfunction function(const char* name) const;
    [[nodiscard]] uint64_t global(const char* name) const;

private:
    Context context_;
    CUmodule handle_ = nullptr;
};

} // namespace ipcx::cuda
