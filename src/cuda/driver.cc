#include "cuda/driver.h"

#include "util/log.h"
#include "util/status.h"
#include "util/symbol.h"

#include <dlfcn.h>

namespace ipcx::cuda {
namespace {

constexpr const char* too_old = "the CUDA driver is too old: it has no";

const char* name_of(CUresult result)
{
    const char* name = nullptr;
    return driver.cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

} // namespace

Driver driver;

void load_driver()
{
    // Never closed: the driver does not survive being unloaded.
    void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) {
        throw Error(Status::driver_error, "no CUDA driver: %s", dlerror());
    }
    driver.library = library;
#define IPCX_RESOLVE(name) resolve(library, IPCX_QUOTE(name), driver.name, too_old);
    IPCX_DRIVER_FUNCTIONS(IPCX_RESOLVE)
#undef IPCX_RESOLVE
    driver.set_context_flags =
        reinterpret_cast<CUresult (*)(unsigned)>(dlsym(library, "cuCtxSetFlags"));
    driver.green_context_of =
        reinterpret_cast<CUresult (*)(CUstream, void**)>(dlsym(library, "cuStreamGetGreenCtx"));
    driver.copy_batch = reinterpret_cast<CopyBatch*>(dlsym(library, "cuMemcpyBatchAsync"));
    IPCX_CU(cuInit, 0).or_throw();
}

Outcome copy_batch(std::span<CUdeviceptr> to, std::span<CUdeviceptr> from,
                   std::span<size_t> lengths, CUstream stream)
{
    CopyAttributes attributes;
    size_t first_copy = 0;
    size_t failed_copy = 0;
    return {driver.copy_batch(to.data(), from.data(), lengths.data(), to.size(), &attributes,
                              &first_copy, 1, &failed_copy, stream),
            "cuMemcpyBatchAsync"};
}

bool Outcome::is_gone() const
{
    return result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_NOT_INITIALIZED ||
           result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

bool Outcome::or_warn(const char* leaked) const noexcept
{
    if (result == CUDA_SUCCESS || is_gone()) {
        return true;
    }
    IPCX_LOG(warn, "%s failed with %s; leaked %s", call, name_of(result), leaked);
    return false;
}

void Outcome::fail() const
{
    throw Error(is_gone() ? Status::no_context : Status::driver_error, "%s failed with %s", call,
                name_of(result));
}

} // namespace ipcx::cuda
