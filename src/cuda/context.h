// The program's CUDA contexts. ipcx borrows them and never creates one.
#pragma once

#include "cuda/reset_guard.h"
#include "cuda/types.h"

#include <optional>

namespace ipcx::cuda {

// A green context counts as its primary one, which owns its memory and outlives it.
struct Context {
    CUcontext handle = nullptr;
    uint64_t id = 0; // Never reused, unlike the handle, which survives a device reset.
    int device = no_device;
    bool primary = false;

    // Throws if the context is gone.
    static Context from_handle(CUcontext handle);

    static std::optional<Context> current();
    static std::optional<Context> active_primary(int device);

    // The current context, or else the first active primary one.
    static std::optional<Context> any();

    // The current context if it is on `device`, or else that device's active primary one.
    static std::optional<Context> on_device(int device);

    [[nodiscard]] bool is_alive() const;
};

// Lets this thread make any call without spoiling a graph that the program is capturing.
class CaptureGuard {
public:
    CaptureGuard() noexcept;
    CaptureGuard(const CaptureGuard&) = delete;
    CaptureGuard& operator=(const CaptureGuard&) = delete;
    ~CaptureGuard();

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool exchanged_;
};

// Holds a device's primary context, but only if the program has activated it.
class PrimaryHold {
public:
    explicit PrimaryHold(int device);
    PrimaryHold(const PrimaryHold&) = delete;
    PrimaryHold& operator=(const PrimaryHold&) = delete;
    ~PrimaryHold();

    [[nodiscard]] CUcontext handle() const { return handle_; }

private:
    int device_;
    CUcontext handle_ = nullptr;
};

// Makes a context current, and leaves the thread's context stack as it found it.
class ContextScope {
public:
    // Throws Status::no_context if the context is gone.
    explicit ContextScope(const Context& context);
    ContextScope(const ContextScope&) = delete;
    ContextScope& operator=(const ContextScope&) = delete;
    ~ContextScope();

private:
    ResetGuard reset_;
    CaptureGuard capture_;
    std::optional<PrimaryHold> primary_;
    bool pushed_ = false;
};

// How many bytes of the context's GPU are free. Throws if the driver refuses.
uint64_t free_memory_of(const Context& context);

// Makes the current context's synchronous copies finish before they return. UCX does this for
// memory whose type it detects, and programs rely on it.
void synchronize_memory_operations() noexcept;

} // namespace ipcx::cuda
