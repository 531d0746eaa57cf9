// The host's side of kernels.cu.
#pragma once

#include "tools/bench/protocol.h"
#include "tools/common/cleanup.h"
#include "tools/common/device.h"

#include <thread>

namespace ipcx::bench {

class Kernels {
public:
    Kernels();

    // Holds every SM for that long.
    void occupy(const Stream& stream, std::chrono::nanoseconds time) const;
    void stencil(const Stream& stream, CUdeviceptr in, CUdeviceptr out, uint32_t width,
                 uint32_t rows) const;

private:
    CUfunction occupy_ = nullptr;
    CUfunction stencil_ = nullptr;
    uint32_t resident_blocks_;
    Cleanup cleanup_;
};

// Keeps the GPU full with one kernel after another.
class Load {
public:
    Load(const Device& device, const Kernels& kernels);

    // Throws if the kernels did not run all the while.
    void stop();

private:
    std::exception_ptr failure_;
    std::jthread feeder_;
};

} // namespace ipcx::bench
