// Copies and fills. Those within a device wait for an SM, and the others do not. One that runs past
// registered host memory is refused.
#include "simcuda/api/entry.h"
#include "simcuda/core/transfer.h"

using namespace simcuda;

namespace {

Rows anywhere(CUdeviceptr address)
{
    return {address, 0, true};
}

Rows device(CUdeviceptr address)
{
    return {address, 0, false};
}

Rows host(const void* memory)
{
    return anywhere(reinterpret_cast<CUdeviceptr>(memory));
}

Rows rows_of(CUmemorytype type, const void* host_memory, CUdeviceptr device_memory, size_t pitch,
             size_t x, size_t y)
{
    require(type != CU_MEMORYTYPE_ARRAY, CUDA_ERROR_NOT_SUPPORTED);
    require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
            type == CU_MEMORYTYPE_UNIFIED);
    require(pitch <= INT32_MAX);
    const CUdeviceptr origin =
        type == CU_MEMORYTYPE_HOST ? host(host_memory).address : device_memory;
    return {origin + y * pitch + x, pitch, type != CU_MEMORYTYPE_DEVICE};
}

Transfer transfer_of(const CUDA_MEMCPY2D* copy)
{
    require(copy != nullptr);
    return {rows_of(copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstPitch,
                    copy->dstXInBytes, copy->dstY),
            rows_of(copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcPitch,
                    copy->srcXInBytes, copy->srcY),
            copy->WidthInBytes, copy->Height};
}

} // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return driver_call(__func__, [&] {
        submit_copy({anywhere(to), anywhere(from), size}, nullptr, true);
    });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return driver_call(__func__, [&] {
        submit_copy({anywhere(to), anywhere(from), size}, stream, false);
    });
}

// The first version of cuMemcpyBatchAsync. A GPU keeps no order among its copies. Backwards, any
// two that need one get the wrong one.
extern "C" CUresult copy_batch(const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes,
                               size_t count, const int* attributes, const size_t* first_copies,
                               size_t attribute_count, size_t* failed_copy,
                               CUstream stream) asm("cuMemcpyBatchAsync");

CUresult copy_batch(const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes,
                    size_t count, const int* attributes, const size_t* first_copies,
                    size_t attribute_count, size_t* failed_copy, CUstream stream)
{
    return driver_call("cuMemcpyBatchAsync", [&] {
        constexpr int in_stream_order = 1; // The attributes begin with the source's access order.
        require(stream != nullptr && stream != CU_STREAM_LEGACY && count != 0);
        require(attribute_count == 1 && *attributes == in_stream_order && *first_copies == 0,
                CUDA_ERROR_NOT_SUPPORTED);
        for (size_t index = count; index-- != 0;) {
            out(failed_copy) = index;
            submit_copy({anywhere(to[index]), anywhere(from[index]), sizes[index]}, stream, false);
        }
    });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return driver_call(__func__, [&] {
        submit_copy({device(to), device(from), size}, nullptr, true);
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return driver_call(__func__, [&] {
        submit_copy({device(to), device(from), size}, stream, false);
    });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size)
{
    return driver_call(__func__, [&] {
        submit_copy({host(to), device(from), size}, nullptr, true);
    });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream)
{
    return driver_call(__func__, [&] {
        submit_copy({host(to), device(from), size}, stream, false);
    });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size)
{
    return driver_call(__func__, [&] {
        submit_copy({device(to), host(from), size}, nullptr, true);
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream)
{
    return driver_call(__func__, [&] {
        submit_copy({device(to), host(from), size}, stream, false);
    });
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* copy)
{
    return driver_call(__func__, [&] { submit_copy(transfer_of(copy), nullptr, true); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream)
{
    return driver_call(__func__, [&] { submit_copy(transfer_of(copy), stream, false); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count)
{
    return driver_call(__func__,
                       [&] { submit_fill(to, value, sizeof(value), count, nullptr, true); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    return driver_call(__func__,
                       [&] { submit_fill(to, value, sizeof(value), count, stream, false); });
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count)
{
    return driver_call(__func__,
                       [&] { submit_fill(to, value, sizeof(value), count, nullptr, true); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    return driver_call(__func__,
                       [&] { submit_fill(to, value, sizeof(value), count, stream, false); });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned /*flags*/)
{
    return driver_call(__func__, [&] { submit_word(to, value, stream); });
}
