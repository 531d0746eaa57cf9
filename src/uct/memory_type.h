// Tells UCX the memory type of two sorts of buffer, before UCX's own CUDA module looks at them.
//
// Of a buffer that has several VMM chunks, UCX caches the type of only the first chunk, and so
// would examine the buffer anew for every message. ipcx extends that cached type to the other
// chunks.
//
// UCX classes all pool memory as managed. ipcx claims the memory of an exportable pool, which means
// that it has UCX class that memory as plain GPU memory. UCX's own cuda_ipc and UCX's GPU-side API
// can then use it too. Other pools stay managed, because a claim holds for every endpoint, and a
// peer without ipcx could reach their memory only 8 KB at a time. ipcx claims no pool memory where
// UCX has a gdrcopy memory domain, or before UCX 1.22 an InfiniBand one, since that domain might
// fail to register the memory.
#pragma once

#include "compat/ucx.h"
#include "util/span.h"

namespace ipcx::uct {

// Answers UCX's query about `buffer`. An error leaves the buffer to the next memory domain. Any
// thread may call this.
ucs_status_t query_memory_type(Span buffer, layout::MemAttr& attributes) noexcept;

} // namespace ipcx::uct
