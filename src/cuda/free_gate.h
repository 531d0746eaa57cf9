// Keeps ipcx's use of something of the program's from running at the same time as the call by which
// the program takes that thing back. There are three such calls:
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

    // Announces one call or one use. While the gate holds the Pass of a call, it admits no use that
    // overlaps the call. While it holds the Pass of a use, it admits no reset that overlaps the
    // use. The list of spans must outlive the Pass.
    class Pass {
    public:
        // Waits until the deadline to be admitted. By default it does not wait.
        Pass(FreeGate& gate, Side side, std::span<const Span> spans, Time deadline = {}) noexcept;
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

    // Returns the gate for the calls that come whether or not UCX is open, which are
    // cuMemHostUnregister and the resets.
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
