// Keeps a request to copy the program's memory apart from the call that frees or unregisters it.
// Nothing else holds such memory, and a copy that found it gone would kill the program's context.
#pragma once

#include "util/mutex.h"
#include "util/span.h"

#include <span>

namespace ipcx::cuda {

// For any thread; never throws, and needs no memory.
class FreeGate {
public:
    enum class Side : uint8_t { free, request, request_if_clear };

    // While it lives, the other side stays away from these spans, which outlive it.
    class Pass {
    public:
        // A free waits until the deadline for the requests that are under way. A request waits for
        // as long as a free takes, as its driver calls would.
        Pass(FreeGate& gate, Side side, std::span<const Span> spans,
             Time deadline = Time::max()) noexcept;
        Pass(Pass&& other, std::span<const Span> copy_of_its_spans) noexcept;
        Pass(const Pass&) = delete;
        Pass& operator=(const Pass&) = delete;
        ~Pass();

        // False only for `request_if_clear`.
        [[nodiscard]] bool is_held() const { return is_held_; }

        // For a free that is to wait longer. Returns whether no request opposes it any more.
        [[nodiscard]] bool wait_until_clear(Time deadline) const noexcept;

    private:
        friend class FreeGate;

        FreeGate& gate_;
        Side side_;
        std::span<const Span> spans_;
        Pass* next_ = nullptr;
        bool is_held_;
    };

    // For the calls that come whether or not UCX is open.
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
