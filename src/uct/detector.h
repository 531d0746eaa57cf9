// UCX classes all pool memory as managed, and stages it. Offering to take managed memory would
// bring truly managed buffers along, at a high price. So ipcx looks at each new buffer before UCX
// does, and claims just pool memory as plain GPU memory.
#pragma once

#include "rkey/fallback.h"
#include "uct/ucx.h"
#include "util/mutex.h"
#include "util/span.h"

#include <map>

namespace ipcx::uct {

// For any thread.
class Detector {
public:
    explicit Detector(Fallbacks& fallbacks) : fallbacks_(fallbacks) {}

    // An error leaves the buffer to the next memory domain.
    ucs_status_t query(Span buffer, layout::MemAttr& attributes) noexcept;

    // Until there is a peer on this host, that memory cannot be shared is of no interest.
    void note_peer();

private:
    void report(FallbackReason reason, uint64_t bytes);
    bool may_claim();

    Fallbacks& fallbacks_;
    std::once_flag looked_at_others_;
    bool may_claim_ = true;

    Mutex mutex_{LockRank::detector};
    std::atomic<bool> has_peer_{false};
    std::map<FallbackReason, uint64_t>
        unreported_ IPCX_GUARDED_BY(mutex_); // The largest buffer of each cause.
};

} // namespace ipcx::uct
