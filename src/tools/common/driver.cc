#include "tools/common/driver.h"

#include "tools/common/channel.h"

#include <dlfcn.h>

namespace ipcx::tools {

void* find_driver_symbol(const char* name)
{
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) {
        throw Unsupported(std::string("no CUDA driver: ") + dlerror());
    }
    return dlsym(library, name);
}

void check_driver(CUresult result, const char* call)
{
    if (result == CUDA_SUCCESS) {
        return;
    }
    const char* name = nullptr;
    driver().cuGetErrorName.attempt(result, &name);
    const std::string message =
        std::string(call) + " failed: " + (name != nullptr ? name : std::to_string(result));
    if (result == CUDA_ERROR_NOT_SUPPORTED) {
        throw Unsupported(message);
    }
    throw std::runtime_error(message);
}

const Driver& driver()
{
    static const Driver table;
    return table;
}

} // namespace ipcx::tools
