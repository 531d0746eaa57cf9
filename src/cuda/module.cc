#include "cuda/module.h"

#include "cuda/release.h"

namespace ipcx::cuda {

Module::Module(const Context& context, const void* image) : context_(context)
{
    IPCX_CU(cuModuleLoadData, &handle_, image).or_throw();
}

Module::~Module()
{
    release_in(context_, "the copy kernel's code",
               [&] { return IPCX_CU(cuModuleUnload, handle_); });
}

CUfunction Module::function(const char* name) const
{
    CUfunction function = nullptr;
    IPCX_CU(cuModuleGetFunction, &function, handle_, name).or_throw();
    return function;
}

uint64_t Module::global(const char* name) const
{
    CUdeviceptr address = 0;
    IPCX_CU(cuModuleGetGlobal, &address, nullptr, handle_, name).or_throw();
    return address;
}

} // namespace ipcx::cuda
