// UCX classes all pool memory as managed, and stages it. Offering to take managed memory would
// bring truly managed buffers along, at a high price. So ipcx looks at each new buffer before UCX
// does, and claims just the memory of exportable pools as plain GPU memory.
#pragma once

#include "memory/cause.h"
#include "uct/ucx.h"
#include "util/span.h"

#include <map>
#include <mutex>

namespace ipcx::uct {

class Detector {
public:
    explicit Detector(memory::Fallbacks& fallbacks) : fallbacks_(fallbacks) {}

    // An error leaves the buffer to the next memory domain.
    ucs_status_t query(Span buffer, layout::MemAttr& attributes) noexcept;

    // Until there is a peer on this host, that memory cannot be shared is of no interest.
    void note_peer();

private:
    void report(memory::Cause cause, uint64_t bytes);
    bool may_claim();

    memory::Fallbacks& fallbacks_;
    std::once_flag looked_at_others_;
    bool may_claim_ = true;

    std::mutex mutex_;
    std::atomic<bool> has_peer_{false};
    std::map<memory::Cause, uint64_t> unreported_; // The largest buffer of each cause.
};

} // namespace ipcx::uct
