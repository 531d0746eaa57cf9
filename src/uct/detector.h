// Looks at each new buffer before UCX does. It extends what UCX knows of a VMM chunk to the
// buffer's other chunks, and it claims some pool memory.
//
// UCX classes all pool memory as managed. An exportable pool's is claimed as plain GPU memory,
// which the built-in and the GPU-side API can then use too. Other pools stay managed, since the
// claim holds for every endpoint, and a peer without ipcx could reach such memory only 8 KB at a
// time.
#pragma once

#include "uct/ucx.h"
#include "util/span.h"

#include <mutex>

namespace ipcx::uct {

// For any thread.
class MemoryTypeDetector {
public:
    // An error leaves the buffer to the next memory domain.
    ucs_status_t query(Span buffer, layout::MemAttr& attributes) noexcept;

private:
    bool may_claim();

    std::once_flag looked_at_others_;
    bool may_claim_ = true;
};

} // namespace ipcx::uct
