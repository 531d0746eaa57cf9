#include "cuda/stand_ins.h"

#include "cuda/driver.h"
#include "cuda/own_call.h"
#include "cuda/pinned.h"
#include "cuda/pool_import.h"
#include "cuda/remapping.h"
#include "cuda/reset_guard.h"

#include <dlfcn.h>

namespace ipcx::cuda {
namespace {

ImportPointerCall original_import = nullptr;
DestroyPoolCall original_destroy = nullptr;

CUresult import_pointer(CUdeviceptr* address, CUmemoryPool pool, CUmemPoolPtrExportData* data)
{
    return OwnCall::is_active() ? original_import(address, pool, data)
                                : import_for_program(original_import, address, pool, data);
}

CUresult destroy_pool(CUmemoryPool pool)
{
    return OwnCall::is_active() ? original_destroy(pool)
                                : destroy_for_program(original_destroy, pool);
}

template <typename Argument, int Version>
CUresult (*original_reset)(Argument) = nullptr;

template <typename Argument, int Version>
CUresult reset(Argument argument)
{
    const Resetting resetting;
    const CUresult result = original_reset<Argument, Version>(argument);
    note_remapping();
    return result;
}

decltype(&cuMemSetAccess) original_set_access = nullptr;

CUresult set_access(CUdeviceptr address, size_t length, const CUmemAccessDesc* access, size_t count)
{
    const CUresult result = original_set_access(address, length, access, count);
    note_remapping();
    return result;
}

decltype(&cuMemHostUnregister) original_unregister = nullptr;

CUresult unregister(void* address)
{
    if (OwnCall::is_active()) {
        return original_unregister(address);
    }
    const Unregistering unregistering(reinterpret_cast<uintptr_t>(address));
    return original_unregister(address);
}

template <typename Function>
StandIn stand_in(const char* name, Function* replacement, Function*& original)
{
    return {name, dlsym(driver.library, name), reinterpret_cast<void*>(replacement),
            reinterpret_cast<void**>(&original)};
}

// `Index` gives calls of the same type an original each.
template <int Index, typename... Arguments>
StandIn for_stall(const char* name)
{
    static CUresult (*original)(Arguments...) = nullptr;
    const auto replacement = [](Arguments... arguments) {
        const Stalling stalling;
        return original(arguments...);
    };
    return stand_in(name, +replacement, original);
}

} // namespace

std::vector<StandIn> stand_ins()
{
    // Each takes a while to put in place, and driver copies rely on the first from the start.
    // cudaDeviceReset calls the first version.
    return {stand_in("cuMemHostUnregister", unregister, original_unregister),
            stand_in("cuMemPoolImportPointer", import_pointer, original_import),
            stand_in("cuMemPoolDestroy", destroy_pool, original_destroy),
            stand_in("cuMemSetAccess", set_access, original_set_access),
            stand_in("cuDevicePrimaryCtxReset", reset<CUdevice, 1>, original_reset<CUdevice, 1>),
            stand_in("cuDevicePrimaryCtxReset_v2", reset<CUdevice, 2>, original_reset<CUdevice, 2>),
            stand_in("cuCtxDestroy_v2", reset<CUcontext, 2>, original_reset<CUcontext, 2>)};
}

std::vector<StandIn> stand_ins_for_stalls()
{
    // First those of compilers such as Triton, CuPy and Numba, which load while the program runs.
    return {
        for_stall<0, CUmodule*, const void*>("cuModuleLoadData"),
        for_stall<1, CUmodule*, const void*, unsigned, CUjit_option*, void**>("cuModuleLoadDataEx"),
        for_stall<2, CUmodule*, const char*>("cuModuleLoad"),
        for_stall<3, CUmodule*, const void*>("cuModuleLoadFatBinary"),
        for_stall<4, CUarray>("cuArrayDestroy"),
        for_stall<5, CUmipmappedArray>("cuMipmappedArrayDestroy"),
        for_stall<6, CUlimit, size_t>("cuCtxSetLimit")};
}

} // namespace ipcx::cuda
