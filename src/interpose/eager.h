// Copies received eager messages into GPU memory without waiting for a time slice. Processes that
// share a GPU take turns on it, and a time slice is one such turn.
//
// UCP copies such a message with cuda_copy's short put, which on a shared GPU waits until it is
// this process's turn. ipcx hooks that put, and makes the copies itself for 50 ms after cuda_copy
// has had to wait twice in a row. With UCX_CUDA_IPCX_ENGINE=bounce ipcx always makes the copies,
// and with any other forced engine it never does. A copy that ipcx cannot make goes to cuda_copy
// after all, since UCP aborts if the put fails. Where UCP has gdrcopy, it uses that instead, and
// calls neither cuda_copy's put nor the hook.
#pragma once

#include "compat/ucx.h"

namespace ipcx::interpose {

// Hooks the short put of an iface of cuda_copy's, on a worker that has ipcx too.
void serve_eager_copies(uct_iface_h cuda_copy);

} // namespace ipcx::interpose
