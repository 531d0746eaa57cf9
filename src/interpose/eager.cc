#include "interpose/eager.h"

#include "copy/blocking.h"
#include "runtime/runtime.h"

namespace ipcx::interpose {
namespace {

using namespace std::chrono_literals;

// With the GPU to itself, cuda_copy is some microseconds faster. So ipcx takes over only when
// cuda_copy has had to wait twice in a row, and lets it try again after a while.
constexpr Duration shortest_time_slice = 80us;
constexpr Duration spell = 50ms;

std::atomic<uct_ep_put_short_func_t> cuda_copy_put_short{nullptr};
std::atomic<bool> has_waited{false};
std::atomic<Time> end_of_spell{};

ucs_status_t put_short(uct_ep_h ep, const void* buffer, unsigned length, uint64_t remote,
                       uct_rkey_t key)
{
    Runtime* const runtime = Runtime::current();
    const Time began = Clock::now();
    const bool lands = runtime != nullptr &&
                       (runtime->forced_engine ? runtime->forced_engine == copy::Engine::bounce
                                               : began < end_of_spell.load());
    if (lands && copy::land_eagerly(runtime->contexts, remote,
                                    {static_cast<const std::byte*>(buffer), length})) {
        return UCS_OK;
    }
    const ucs_status_t status = cuda_copy_put_short.load()(ep, buffer, length, remote, key);
    const Time ended = Clock::now();
    const bool waited = ended - began >= shortest_time_slice;
    if (has_waited.exchange(waited) && waited) {
        end_of_spell = ended + spell;
    }
    return status;
}

} // namespace

void serve_eager_copies(uct_iface_h cuda_copy)
{
    if (cuda_copy->ops.ep_put_short != put_short) {
        cuda_copy_put_short = std::exchange(cuda_copy->ops.ep_put_short, put_short);
    }
}

} // namespace ipcx::interpose
