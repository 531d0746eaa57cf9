// Arrays, which hold nothing here. Destroying one waits and stalls as a free does.
#include "simcuda/api/entry.h"

using namespace simcuda;

namespace {

template <typename Handle>
void create_array(Handle* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape)
{
    require(shape != nullptr && shape->Width != 0);
    const Array array{&current_context()};
    out(handle) = new_handle<Handle>();
    driver().arrays.emplace(*handle, array);
}

void destroy_array(void* handle)
{
    current_context();
    find_handle(driver().arrays, handle, "array");
    stall_until_idle();
    driver().arrays.erase(handle);
}

} // namespace

CUresult cuArray3DCreate(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape)
{
    return driver_call(__func__, [&] { create_array(handle, shape); });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned /*levels*/)
{
    return driver_call(__func__, [&] { create_array(handle, shape); });
}

CUresult cuArrayDestroy(CUarray handle)
{
    return driver_call(__func__, [&] { destroy_array(handle); });
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle)
{
    return driver_call(__func__, [&] { destroy_array(handle); });
}
