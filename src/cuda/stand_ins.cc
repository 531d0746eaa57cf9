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

// Each gets the driver's call in front of its arguments.

constexpr auto import_pointer = [](auto original, auto... arguments) {
    return OwnCall::is_active() ? original(arguments...)
                                : import_for_program(original, arguments...);
};

constexpr auto destroy_pool = [](auto original, CUmemoryPool pool) {
    return OwnCall::is_active() ? original(pool) : destroy_for_program(original, pool);
};

constexpr auto remap = [](auto original, auto... arguments) {
    const CUresult result = original(arguments...);
    note_remapping();
    return result;
};

constexpr auto reset = [](auto original, auto argument) {
    const Resetting resetting;
    return remap(original, argument);
};

constexpr auto unregister = [](auto original, void* address) {
    if (OwnCall::is_active()) {
        return original(address);
    }
    const Unregistering unregistering(reinterpret_cast<uintptr_t>(address));
    return original(address);
};

constexpr auto stall = [](auto original, auto... arguments) {
    const Stalling stalling;
    return original(arguments...);
};

// `Index` gives calls with the same type and wrapper an original each.
template <int Index, typename... Arguments, typename Wrapper>
StandIn stand_in(const char* name, Wrapper /*wrapper*/)
{
    static CUresult (*original)(Arguments...) = nullptr;
    const auto replacement = [](Arguments... arguments) {
        return Wrapper()(original, arguments...);
    };
    return {name, dlsym(driver.library, name), reinterpret_cast<void*>(+replacement),
            reinterpret_cast<void**>(&original)};
}

} // namespace

std::vector<StandIn> stand_ins()
{
    // Each takes a while to put in place, and driver copies rely on the first from the start.
    // cudaDeviceReset calls the first version.
    return {
        stand_in<0, void*>("cuMemHostUnregister", unregister),
        stand_in<1, CUdeviceptr*, CUmemoryPool, CUmemPoolPtrExportData*>("cuMemPoolImportPointer",
                                                                         import_pointer),
        stand_in<2, CUmemoryPool>("cuMemPoolDestroy", destroy_pool),
        stand_in<3, CUdeviceptr, size_t, const CUmemAccessDesc*, size_t>("cuMemSetAccess", remap),
        stand_in<4, CUdevice>("cuDevicePrimaryCtxReset", reset),
        stand_in<5, CUdevice>("cuDevicePrimaryCtxReset_v2", reset),
        stand_in<6, CUcontext>("cuCtxDestroy_v2", reset)};
}

std::vector<StandIn> stand_ins_for_stalls()
{
    // First those of compilers such as Triton, CuPy and Numba, which load while the program runs.
    return {stand_in<0, CUmodule*, const void*>("cuModuleLoadData", stall),
            stand_in<1, CUmodule*, const void*, unsigned, CUjit_option*, void**>(
                "cuModuleLoadDataEx", stall),
            stand_in<2, CUmodule*, const char*>("cuModuleLoad", stall),
            stand_in<3, CUmodule*, const void*>("cuModuleLoadFatBinary", stall),
            stand_in<4, CUarray>("cuArrayDestroy", stall),
            stand_in<5, CUmipmappedArray>("cuMipmappedArrayDestroy", stall),
            stand_in<6, CUlimit, size_t>("cuCtxSetLimit", stall)};
}

} // namespace ipcx::cuda
