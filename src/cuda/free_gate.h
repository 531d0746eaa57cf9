// Keeps ipcx's copies of the program's memory from running at the same time as a call that frees or
// unregisters that memory. Nothing else keeps such memory alive, and a copy that found it gone
// would kill the program's context.
#pragma once

#include "util/mutex.h"
#include "util/span.h"

#include <span>

namespace ipcx::cuda {

// Makes frees and requests wait for each other where their spans of memory overlap. A free is a
// call that frees or unregisters memory, and a request is a set of copies that use it. Two frees
// never wait for each other, nor do two requests. Any thread may use a FreeGate. It never throws
// and never allocates memory.
class FreeGate {
public:
    enum class Side : uint8_t { free, request, request_if_clear };

    // Announces one free or one request. While a Pass lives, the other side stays away from its
    // spans. The list of spans must outlive the Pass.
    class Pass {
    public:
        // With Side::free, the constructor waits until the deadline for the requests that are under
        // way. With Side::request, it waits for as long as a free takes, as the request's driver
        // calls would. With Side::request_if_clear, it never waits; see `is_held`.
        Pass(FreeGate& gate, Side side, std::span<const Span> spans,
             Time deadline = Time::max()) noexcept;
        Pass(Pass&& other, std::span<const Span> copy_of_its_spans) noexcept;
        Pass(const Pass&) = delete;
        Pass& operator=(const Pass&) = delete;
        ~Pass();

        // Whether the gate has admitted this Pass. The gate refuses only a Pass of
        // Side::request_if_clear whose spans overlap those of a free.
        [[nodiscard]] bool is_held() const { return is_held_; }

        // Lets a free wait longer than its constructor did. Returns whether all requests that
        // overlap the free's spans have ended by the deadline.
        [[nodiscard]] bool wait_until_clear(Time deadline) const noexcept;

    private:
        friend class FreeGate;

        FreeGate& gate_;
        Side side_;
        std::span<const Span> spans_;
        Pass* next_ = nullptr;
        bool is_held_;
    };

    // Returns a gate that is never destroyed. It serves the program's calls that come whether or
    // not UCX is open, such as cuMemHostUnregister.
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
