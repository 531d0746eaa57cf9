// Reports the end of a transfer to UCX.
#pragma once

#include "compat/ucx.h"

namespace ipcx::uct {

// Counts one operation off a uct_completion_t, which keeps the first error.
inline void complete(void* completion, Status status)
{
    auto* shared = static_cast<uct_completion_t*>(completion);
    if (status != Status::ok && shared->status == UCS_OK) {
        shared->status = to_ucs(status);
    }
    if (--shared->count == 0) {
        shared->func(shared);
    }
}

} // namespace ipcx::uct
