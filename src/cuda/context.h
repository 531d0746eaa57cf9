// Finds the program's CUDA contexts and makes them current. ipcx borrows the program's contexts and
// never creates one.
#pragma once

#include "cuda/free_gate.h"
#include "cuda/patch.h"
#include "cuda/types.h"

#include <optional>

namespace ipcx::cuda {

// Identifies one of the program's contexts, without keeping it alive. A green context is
// represented by its device's primary context, which owns the green context's memory and outlives
// it.
struct Context {
    CUcontext handle = nullptr;

    // A number that no other context will have. The handle is not unique in that way, because it
    // stays the same across a device reset.
    uint64_t id = 0;

    int device = no_device;
    bool primary = false;

    // Describes the context that has this handle. Throws Status::no_context if the context is gone.
    static Context from_handle(CUcontext handle);

    // Returns the calling thread's current context, if it has one.
    static std::optional<Context> current();

    // Returns the device's primary context, if the program has activated it.
    static std::optional<Context> active_primary(int device);

    // Returns the current context, or else the first active primary context.
    static std::optional<Context> any();

    // Returns the current context if it is on `device`, or else that device's active primary
    // context.
    static std::optional<Context> on_device(int device);

    // Whether the context has been neither destroyed nor reset.
    [[nodiscard]] bool is_alive() const;
};

// Lets the calling thread make any driver call without invalidating a graph that the program is
// capturing. The thread's stream capture mode is relaxed while the guard lives.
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

// Keeps a device's primary context alive by retaining it. If the program has not activated that
// context, a PrimaryHold retains nothing and `handle` returns null.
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

// Makes a context current on the calling thread while this object lives, and then leaves the
// thread's context stack as it found it. The scope includes a CaptureGuard. It also holds back the
// program's resets (see free_gate.h), and waits for the end of a reset that has begun.
class ContextScope {
public:
    // Requests the patch that intercepts the program's resets (see patch.h), and returns whether
    // that patch is still being made. No scope holds a reset back until the patch is in place, so
    // background work that is not urgent should be put off while the result is true.
    static bool is_being_prepared() { return request(Patch::resets) == PatchState::under_way; }

    // Throws Status::no_context if the context is gone.
    explicit ContextScope(const Context& context);
    ContextScope(const ContextScope&) = delete;
    ContextScope& operator=(const ContextScope&) = delete;
    ~ContextScope();

private:
    const FreeGate::Pass against_resets_;
    CaptureGuard capture_;
    std::optional<PrimaryHold> primary_;
    bool pushed_ = false;
};

// Returns how many bytes are free on the context's GPU. Throws if the driver refuses.
uint64_t free_memory_of(const Context& context);

// Makes the current context's synchronous copies finish before they return. UCX does the same for
// memory whose type it detects, and programs rely on that. Does nothing with a driver before 12.1.
void synchronize_memory_operations() noexcept;

} // namespace ipcx::cuda
