// Calls about the driver itself.
//
// Calls give NOT_INITIALIZED before cuInit and in a forked child. They give DEINITIALIZED in exit
// handlers that were registered before cuInit, and cuGetErrorName then fails too.
#include "simcuda/api/entry.h"
#include "simcuda/core/result_names.h"

#include <dlfcn.h>

using namespace simcuda;

namespace {

CUresult name_result(CUresult result, const char** text)
{
    if (text == nullptr) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (driver_status() == CUDA_ERROR_DEINITIALIZED) {
        return CUDA_ERROR_DEINITIALIZED;
    }
    *text = result_name(result);
    return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Each call is exported in one version only, the one that cuda.h gives its plain name.
void* find_entry(const std::string& name)
{
    void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (self == nullptr) {
        return nullptr;
    }
    void* entry = nullptr;
    for (const char* suffix : {"", "_v2", "_v4"}) {
        if (entry == nullptr && name.starts_with("cu")) {
            entry = dlsym(self, (name + suffix).c_str());
        }
    }
    dlclose(self);
    return entry;
}

} // namespace

CUresult cuInit(unsigned flags)
{
    const auto body = [&] {
        require(flags == 0);
        initialise_driver();
    };
    return driver_call(__func__, body, Needs::nothing);
}

CUresult cuDriverGetVersion(int* version)
{
    const auto body = [&] { out(version) = CUDA_VERSION; };
    return driver_call(__func__, body, Needs::nothing);
}

CUresult cuGetErrorName(CUresult result, const char** name)
{
    return name_result(result, name);
}

CUresult cuGetErrorString(CUresult result, const char** description)
{
    return name_result(result, description);
}

CUresult cuGetProcAddress(const char* name, void** entry, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* status)
{
    // Outside the driver's lock, because library constructors call in while holding the loader's.
    const InsideDriver inside;
    void* found = name != nullptr ? find_entry(name) : nullptr;
    const auto body = [&] {
        require(name != nullptr);
        out(entry) = found;
        if (status != nullptr) {
            *status = found != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                                       : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
        }
    };
    return driver_call(__func__, body, Needs::nothing);
}
