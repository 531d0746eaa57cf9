// The driver's copies and fills.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace simcuda {

struct Rows {
    CUdeviceptr address = 0;
    size_t pitch = 0;
    bool may_be_pageable = true; // False where the call's type says device pointer.
};

struct Transfer {
    Rows to;
    Rows from;
    size_t width = 0;
    size_t height = 1;
};

// `synchronous` is the form of the call. As in the driver, the kinds of memory decide whether it
// really waits.
void submit_copy(const Transfer& transfer, CUstream stream, bool synchronous);
void submit_fill(CUdeviceptr to, uint32_t pattern, size_t pattern_size, size_t count,
                 CUstream stream, bool synchronous);
void submit_word(CUdeviceptr to, uint32_t value, CUstream stream);

} // namespace simcuda
