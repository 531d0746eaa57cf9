// Keeps the program from taking back its memory or its context while ipcx is using that memory or
// context. In this file, a "use" is such work of ipcx's, and a "call" is the driver call by which
// the program takes the memory or the context back. There are three such calls:
// - A free of memory, while this process copies that memory for a peer; see proxy/proxies.h.
// - cuMemHostUnregister, while the GPU copies that memory; see pinned.h.
// - A reset, which is any call that resets or destroys a context, while a thread of ipcx's uses a
//   context. CUDA forbids that, and the program does not know of ipcx's threads.
//
// A copy that found its memory gone would kill the program's context.
#pragma once

#include "util/mutex.h"
#include "util/span.h"

#include <span>
#include <thread>

namespace ipcx::cuda {

// Makes the program's calls and ipcx's uses wait for each other where their spans of addresses
// overlap. Two calls never wait for each other, nor do two uses. Any thread may use a FreeGate. It
// never throws and never allocates memory.
class FreeGate {
public:
    enum class Side : uint8_t {
        // One of ipcx's uses. The gate admits it once no call overlaps it.
        use,
        // A call that frees or unregisters memory. The gate admits it at once, so that a stream of
        // uses cannot starve it. The caller then waits for the earlier uses; see
        // `wait_until_clear`.
        free,
        // A reset. The gate admits it once no use overlaps it. New uses may begin while it waits,
        // because an earlier use may need a lock that the thread of a new one holds.
        reset,
    };

    // The span that stands for all contexts. No memory lies there.
    static constexpr Span all_contexts{UINT64_MAX - 1, 1};

    // Announces one call or one use. A Pass is "held" from when the gate admits it until it is
    // destroyed. While the Pass of a call is held, the gate admits no use that overlaps the call,
    // except a use on a reset's own thread. While the Pass of a use is held, the gate admits no
    // reset that overlaps the use. The list of spans must outlive the Pass.
    class Pass {
    public:
        // Waits until the deadline to be admitted. By default it does not wait.
        Pass(FreeGate& gate, Side side, std::span<const Span> spans, Time deadline = {}) noexcept;

        // Takes the place of `other` in the gate. From then on the Pass refers to
        // `copy_of_its_spans`, so the list that `other` was given may be destroyed.
        Pass(Pass&& other, std::span<const Span> copy_of_its_spans) noexcept;
        Pass(const Pass&) = delete;
        Pass& operator=(const Pass&) = delete;
        ~Pass();

        // Whether the gate has admitted this Pass.
        [[nodiscard]] bool is_held() const { return is_held_; }

        // Returns whether all uses that overlap a free have ended by the deadline.
        [[nodiscard]] bool wait_until_clear(Time deadline) const noexcept;

    private:
        friend class FreeGate;

        FreeGate& gate_;
        Side side_;
        std::span<const Span> spans_;
        const std::thread::id thread_ = std::this_thread::get_id();
        Pass* next_ = nullptr;
        bool is_held_;
    };

    // Returns the gate for cuMemHostUnregister and the resets. This gate lasts as long as the
    // process, because ipcx intercepts those calls whether or not UCX is open.
    static FreeGate& of_process();

private:
    bool enter(Pass& pass, Time deadline);
    void leave(const Pass& pass, Pass* heir);
    [[nodiscard]] bool is_opposed(const Pass& pass) const IPCX_REQUIRES(mutex_);

    Mutex mutex_{LockRank::free_gate};
    ConditionVariable changed_;
    Pass* passes_ IPCX_GUARDED_BY(mutex_) = nullptr;
};

} // namespace ipcx::cuda
