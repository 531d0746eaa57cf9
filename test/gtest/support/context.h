// Owners of contexts and streams.
#pragma once

#include <cuda.h>

namespace ipcx::test {

// Initialises the driver, and keeps a device's primary context retained and pushed.
class PrimaryContext {
public:
    explicit PrimaryContext(int ordinal = 0);
    PrimaryContext(const PrimaryContext&) = delete;
    PrimaryContext& operator=(const PrimaryContext&) = delete;
    ~PrimaryContext();

    CUcontext get() const { return context_; }
    CUdevice device() const { return device_; }

private:
    CUdevice device_ = 0;
    CUcontext context_ = nullptr;
};

// Initialises the driver, and keeps a context of the program's own pushed.
class OwnContext {
public:
    explicit OwnContext(int ordinal = 0);
    OwnContext(const OwnContext&) = delete;
    OwnContext& operator=(const OwnContext&) = delete;
    ~OwnContext();

    CUcontext get() const { return context_; }

private:
    CUcontext context_ = nullptr;
};

// A non-blocking stream of the current context.
class Stream {
public:
    Stream();
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    CUstream get() const { return stream_; }

private:
    CUstream stream_ = nullptr;
};

CUcontext current_context();
CUdevice current_device();
int device_attribute(CUdevice_attribute attribute, CUdevice device = current_device());

// Counts every process on the current device, so it belongs in suites named ...Alone.
size_t free_device_memory();

} // namespace ipcx::test
