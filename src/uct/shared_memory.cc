#include "uct/shared_memory.h"

#include "uct/ucx.h"

#include <atomic>
#include <utility>

namespace ipcx::uct {
namespace {

constexpr std::array component_names{"posix", "sysv", "xpmem"};

thread_local bool has_connected = false;

template <size_t Index>
void watch()
{
    static decltype(layout::Transport::iface_open) iface_open = nullptr;
    static std::atomic<uct_ep_create_func_t> ep_create{nullptr};

    layout::Transport* const transport = find_transport(component_names[Index]);
    if (transport == nullptr) {
        return;
    }
    iface_open = transport->iface_open;
    transport->iface_open = [](uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                               const uct_iface_config_t* config, uct_iface_h* opened) {
        const ucs_status_t status = iface_open(md, worker, params, config, opened);
        if (status == UCS_OK) {
            ep_create = (*opened)->ops.ep_create;
            (*opened)->ops.ep_create = [](const uct_ep_params_t* ep_params, uct_ep_h* created) {
                has_connected = true;
                return ep_create.load()(ep_params, created);
            };
        }
        return status;
    };
}

} // namespace

void watch_shared_memory_transports()
{
    watch<0>();
    watch<1>();
    watch<2>();
}

bool has_just_connected_shared_memory()
{
    return std::exchange(has_connected, false);
}

} // namespace ipcx::uct
