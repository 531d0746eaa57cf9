// The GPU that a worker process uses.
#pragma once

#include "tools/common/driver.h"
#include "tools/common/worker_socket.h"

namespace ipcx::tools {

// Holds the primary context, as the CUDA runtime does.
class Device {
public:
    explicit Device(uint32_t ordinal);
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    ~Device();

    void make_current() const { IPCX_REQUIRE_CU(cuCtxSetCurrent, context_); }
    std::string description() const;

private:
    CUdevice device_ = 0;
    CUcontext context_ = nullptr;
};

class Stream {
public:
    Stream() { IPCX_REQUIRE_CU(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING); }
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() { IPCX_ANY_CU(cuStreamDestroy, stream_); }

    CUstream handle() const { return stream_; }
    void synchronize() const { IPCX_REQUIRE_CU(cuStreamSynchronize, stream_); }

private:
    CUstream stream_ = nullptr;
};

std::string device_name(CUdevice device);
std::string driver_version();

// The whole path, or an empty one if this process has not loaded such a library.
std::string loaded_library(std::string_view part_of_path);

// The functions below use the calling thread's context. `device_bytes_in_use` counts what all
// processes hold on that context's GPU, and `pinned_host_bytes` what this process has pinned.
CUdevice current_device();
int device_attribute(CUdevice_attribute attribute);
int64_t device_bytes_in_use();
int64_t pinned_host_bytes();

} // namespace ipcx::tools
