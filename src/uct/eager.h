// UCP lands an eager message in GPU memory by a short put of cuda_copy's, which waits for the
// process's time slice on a shared GPU. ipcx stands in for that put. Whatever it cannot do goes to
// cuda_copy after all, since UCP aborts on an error there. With gdrcopy, UCP calls neither.
#pragma once

#include "uct/ucx.h"

namespace ipcx::uct {

// For an iface of cuda_copy's, on a worker that has ipcx.
void serve_eager_copies(uct_iface_h cuda_copy);

} // namespace ipcx::uct
