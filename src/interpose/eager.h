// Lands eager messages in GPU memory without waiting for a time slice.
//
// UCP lands such a message by a short put of cuda_copy's, which on a shared GPU waits until it is
// this process's turn. ipcx hooks that put. A copy that ipcx cannot make goes to cuda_copy after
// all, since UCP aborts on an error there. Where UCP has gdrcopy, it calls neither.
#pragma once

#include "compat/ucx.h"

namespace ipcx::interpose {

// Hooks the short put of an iface of cuda_copy's, on a worker that has ipcx too.
void serve_eager_copies(uct_iface_h cuda_copy);

} // namespace ipcx::interpose
