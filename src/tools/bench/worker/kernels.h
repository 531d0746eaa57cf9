// The host's side of kernels.cu.
#pragma once

#include "tools/bench/protocol.h"
#include "tools/common/cleanup.h"
#include "tools/common/device.h"

#include <mutex>
#include <thread>

namespace ipcx::bench {

class Kernels {
public:
    static constexpr uint64_t matrix_size = 128 * mib; // 8192 x 8192 numbers of 16 bits.

    Kernels();

    // Reads the matrix once, in one wave of blocks. This imitates an inference engine that decodes,
    // which multiplies a few rows of input by such a matrix.
    void decode(const Stream& stream, CUdeviceptr matrix) const;

    // Holds every SM for that long.
    void occupy(const Stream& stream, std::chrono::nanoseconds time) const;
    void stencil(const Stream& stream, CUdeviceptr in, CUdeviceptr out, uint32_t width,
                 uint32_t rows) const;

private:
    CUfunction occupy_ = nullptr;
    CUfunction stencil_ = nullptr;
    CUfunction decode_ = nullptr;
    uint32_t sms_;
    uint32_t resident_blocks_;
    Cleanup cleanup_;
};

// Keeps the GPU full with one step after another. If `matrix` is 0, a step is one `Kernels::occupy`
// of 1 ms. Otherwise a step is several launches of `Kernels::decode` on that matrix.
class Load {
public:
    Load(const Device& device, const Kernels& kernels, CUdeviceptr matrix);

    // Returns the mean GPU time, in seconds, of the decoding steps that have ended since the last
    // call. Returns zero if none has ended.
    double take_mean_step();

    // Throws if the kernels did not run all the while.
    void stop();

private:
    void feed(const std::stop_token& stop, const Kernels& kernels, CUdeviceptr matrix);

    std::mutex mutex_;
    double step_seconds_ = 0;
    uint64_t steps_ = 0;
    std::exception_ptr failure_;
    std::jthread feeder_;
};

} // namespace ipcx::bench
