#include "uct/eager.h"

#include "copy/eager.h"
#include "uct/runtime.h"

namespace ipcx::uct {
namespace {

std::atomic<uct_ep_put_short_func_t> cuda_copy_put_short{nullptr};

ucs_status_t put_short(uct_ep_h ep, const void* buffer, unsigned length, uint64_t remote,
                       uct_rkey_t key)
{
    Runtime* const runtime = Runtime::current();
    if (runtime != nullptr && copy::land_eagerly(runtime->contexts, remote,
                                                 {static_cast<const std::byte*>(buffer), length})) {
        return UCS_OK;
    }
    return cuda_copy_put_short.load()(ep, buffer, length, remote, key);
}

} // namespace

void serve_eager_copies(uct_iface_h cuda_copy)
{
    if (cuda_copy->ops.ep_put_short != put_short) {
        cuda_copy_put_short = std::exchange(cuda_copy->ops.ep_put_short, put_short);
    }
}

} // namespace ipcx::uct
