#pragma once

#include <cuda.h>

#include <exception>

namespace simcuda {

// Ends a driver call with `result`, or a stream's work with a sticky error.
struct Failure : std::exception {
    explicit Failure(CUresult code) : result(code) {}

    CUresult result;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE)
{
    if (!condition) {
        throw Failure(otherwise);
    }
}

// The place for a call's result.
template <typename Value>
Value& out(Value* pointer)
{
    require(pointer != nullptr);
    return *pointer;
}

} // namespace simcuda
