// Kernels that put the GPU in a known state. Loading one waits for those that run, so construct
// them all before starting any.
#pragma once

#include "simcuda/test_kernels.h"
#include "gtest/support/buffers.h"

namespace ipcx::test {

// The test kernels, loaded into the current context.
class TestModule {
public:
    TestModule();
    TestModule(const TestModule&) = delete;
    TestModule& operator=(const TestModule&) = delete;
    ~TestModule();

    static const char* ptx();
    CUfunction wait() const { return wait_; }

    // Launches a kernel that copies one 32-bit word. An address out of its reach, such as 0, is a
    // fault that kills the context.
    CUresult move_word(CUdeviceptr to, CUdeviceptr from, CUstream stream) const;

    // Launches a kernel that does nothing, and that the first call loads.
    void launch_unloaded(CUstream stream) const;

private:
    CUmodule module_ = nullptr;
    CUfunction wait_ = nullptr;
    CUfunction move_word_ = nullptr;
};

struct WaitOptions {
    std::chrono::milliseconds time_limit{5000};
    bool hold_every_sm = false;
    CUdeviceptr word = 0; // The 32-bit word to watch, if not the one that release() sets.
    uint32_t value = 1;
};

// A kernel on a stream of its own that runs until a word holds a value, or its time is up.
class WaitingKernel {
public:
    using Status = simcuda::test_kernels::WaitStatus;

    WaitingKernel() = default;
    ~WaitingKernel();

    // Returns once the kernel runs. It may be started again after finish().
    void start(const WaitOptions& options = {});
    // These two make no driver call, so they work while the driver is stalled.
    void release() const;
    Status status() const;
    // Releases the kernel, waits for its end, and tells whether that came before its time limit.
    bool finish() const;

    // Once: launches a kernel behind it that the driver has yet to load.
    void follow_with_a_new_kernel() const { module_.launch_unloaded(stream()); }

    CUstream stream() const { return stream_.get(); }

private:
    uint32_t& word(size_t index) const { return static_cast<uint32_t*>(words_.pointer())[index]; }

    TestModule module_;
    PinnedBuffer words_{2 * sizeof(uint32_t)};
    Stream stream_;
    uint32_t value_ = 1;
};

} // namespace ipcx::test
