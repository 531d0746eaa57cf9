#include "interpose/neighbours.h"

#include "interpose/foreign.h"
#include "interpose/ucp_records.h"

#include <algorithm>
#include <memory>
#include <mutex>

namespace ipcx::interpose {
namespace {

struct Neighbour {
    const layout::Component* component;
    const layout::Transport* transport;
    decltype(layout::Transport::iface_open) iface_open;
};

const std::vector<Neighbour>* neighbours = nullptr; // Threads may outlive exit.
void (*report_opened)(const NeighbourIface&) = nullptr;

thread_local bool has_connected = false;
thread_local bool was_priced = false;

// `Index` stands for a kind of iface, which has one set of functions.
template <size_t Index>
void watch_shared_memory(uct_iface_h iface)
{
    using Estimate = ucs_status_t (*)(uct_iface_h, layout::PerfAttr*);
    static const uct_ep_create_func_t ep_create = iface->ops.ep_create;
    iface->ops.ep_create = [](const uct_ep_params_t* params, uct_ep_h* created) {
        has_connected = true;
        return ep_create(params, created);
    };

    static Estimate estimate = nullptr;
    static std::once_flag once;
    std::call_once(once, [iface] {
        const Names order = ucx.release->iface_ops;
        estimate = replace_slot<Estimate>(
            reinterpret_cast<layout::BaseIfaceHead*>(iface)->internal_ops,
            std::ranges::find(order, std::string_view("iface_estimate_perf")) - order.begin(),
            [](uct_iface_h asked, layout::PerfAttr* attributes) {
                was_priced =
                    was_priced || (attributes->field_mask & layout::PerfAttr::has_operation) != 0;
                return estimate(asked, attributes);
            });
    });
}

void note_opened(std::string_view component, uct_worker_h worker, uct_iface_h iface,
                 ucs_sys_device_t device)
{
    if (component == "posix" || component == "sysv" || component == "xpmem") {
        watch_shared_memory<0>(iface);
    } else if (component == "self") {
        watch_shared_memory<1>(iface);
    }
    report_opened({worker, iface, device, component == "cuda_cpy"});
}

ucs_status_t open_neighbour(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                            const uct_iface_config_t* config, uct_iface_h* opened)
{
    // As UCT has found the transport.
    const layout::Component* const component = reinterpret_cast<layout::Md*>(md)->component;
    const auto neighbour = std::ranges::find_if(*neighbours, [&](const Neighbour& each) {
        return each.component == component &&
               std::string_view(each.transport->name) == params->mode.device.tl_name;
    });
    const ucs_status_t status = neighbour->iface_open(md, worker, params, config, opened);
    if (status == UCS_OK) {
        guarded("cannot look at another transport", [&] {
            note_opened(component->name, worker, *opened, system_device_in(*params));
            return UCS_OK;
        });
    }
    return status;
}

} // namespace

void watch_neighbours(void (*on_opened)(const NeighbourIface&))
{
    report_opened = on_opened;
    auto all = std::make_unique<std::vector<Neighbour>>();
    for (const layout::Component* const component : components()) {
        // ipcx itself, and the built-in, which interpose/builtin.cc watches.
        if (std::string_view(component->name).starts_with("cuda_ipc")) {
            continue;
        }
        for (const layout::Transport* const transport : transports_of(*component)) {
            all->push_back({component, transport, transport->iface_open});
        }
    }
    neighbours = all.release();
    for (const Neighbour& each : *neighbours) {
        writable(*each.transport).iface_open = open_neighbour;
    }
}

bool has_just_connected_shared_memory()
{
    return std::exchange(has_connected, false);
}

void note_lane_selection()
{
    was_priced = false;
}

bool has_priced_shared_memory()
{
    return was_priced;
}

} // namespace ipcx::interpose
