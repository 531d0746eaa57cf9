#include "gtest/support/stalling_calls.h"

#include "gtest/support/cuda_check.h"
#include "gtest/support/descriptor.h"
#include "gtest/support/kernels.h"

#include <sys/mman.h>

#include <fstream>

namespace ipcx::test {
namespace {

CUresult load_with_options()
{
    CUjit_option option = CU_JIT_LOG_VERBOSE;
    void* off = nullptr;
    return load_briefly(cuModuleLoadDataEx, TestModule::ptx(), 1U, &option, &off);
}

CUresult load_from_a_file()
{
    const Descriptor file(checked(memfd_create("module", MFD_CLOEXEC), "memfd_create"));
    const std::string path = "/proc/self/fd/" + std::to_string(file.get());
    std::ofstream(path) << TestModule::ptx();
    return load_briefly(cuModuleLoad, path.c_str());
}

} // namespace

std::vector<StallingCall> stalling_calls()
{
    const CUDA_ARRAY3D_DESCRIPTOR shape{1024, 1024, 0, CU_AD_FORMAT_FLOAT, 1, 0};
    CUarray array = nullptr;
    CUmipmappedArray mipmap = nullptr;
    REQUIRE_CU_OK(cuArray3DCreate(&array, &shape));
    REQUIRE_CU_OK(cuMipmappedArrayCreate(&mipmap, &shape, 2));
    return {{"cuModuleLoadData", [] { return load_briefly(cuModuleLoadData, TestModule::ptx()); }},
            {"cuModuleLoadDataEx", load_with_options},
            {"cuModuleLoad", load_from_a_file},
            {"cuArrayDestroy", [=] { return cuArrayDestroy(array); }},
            {"cuMipmappedArrayDestroy", [=] { return cuMipmappedArrayDestroy(mipmap); }},
            {"cuCtxSetLimit", [] { return cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048); }}};
}

} // namespace ipcx::test
