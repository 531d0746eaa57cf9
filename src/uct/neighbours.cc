#include "uct/neighbours.h"

#include "uct/eager.h"
#include "uct/iface.h"
#include "uct/selection.h"

namespace ipcx::uct {
namespace {

struct Neighbour {
    const layout::Component* component;
    const layout::Transport* transport;
    decltype(layout::Transport::iface_open) iface_open;
};

const std::vector<Neighbour>* neighbours = nullptr; // Threads may outlive exit.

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

// UCP passes the names in its own record of the resource.
ucs_sys_device_t system_device_in(const uct_iface_params_t& params)
{
    const auto& [name, device] = params.mode.device;
    const auto* const resource = reinterpret_cast<const uct_tl_resource_desc_t*>(name);
    return is_by_ucp(params) && device == resource->dev_name ? resource->sys_device
                                                             : UCS_SYS_DEVICE_ID_UNKNOWN;
}

double bandwidth_from_host(uct_iface_h cuda_copy)
{
    using Perf = layout::PerfAttr;
    double highest = 0;
    for (const ucs_memory_type_t target : {UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_CUDA_MANAGED}) {
        Perf perf{};
        perf.field_mask = Perf::has_operation | Perf::has_local_memory_type |
                          Perf::has_remote_memory_type | Perf::wants_bandwidth;
        perf.operation = Perf::get_zcopy;
        perf.local_memory_type = target;
        perf.remote_memory_type = UCS_MEMORY_TYPE_HOST;
        if (ucx.uct_iface_estimate_perf(cuda_copy, &perf) == UCS_OK) {
            highest = std::max(highest, perf.bandwidth.dedicated + perf.bandwidth.shared);
        }
    }
    return highest;
}

void note_opened(std::string_view component, uct_worker_h worker, uct_iface_h iface,
                 ucs_sys_device_t device)
{
    if (component == "posix" || component == "sysv" || component == "xpmem") {
        watch_shared_memory<0>(iface);
    } else if (component == "self") {
        watch_shared_memory<1>(iface);
    }
    const std::shared_ptr<Worker> own = Worker::find(worker);
    if (!own) {
        return;
    }
    if (component == "cuda_cpy") {
        serve_eager_copies(iface);
        own->cuda_copy_from_host = bandwidth_from_host(iface);
    }
    for (Iface* const each : own->ifaces) {
        if (is_for_host_memory(each->device())) {
            each->host_lane().meet(iface, device, component == "cuda_cpy");
        }
    }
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

void watch_neighbours()
{
    auto all = std::make_unique<std::vector<Neighbour>>();
    std::vector<layout::Transport*> transports;
    for (layout::Component* const component : components()) {
        // ipcx itself, and the built-in, which uct/builtin.cc watches.
        if (std::string_view(component->name).starts_with("cuda_ipc")) {
            continue;
        }
        for (layout::Transport* const transport : transports_of(*component)) {
            all->push_back({component, transport, transport->iface_open});
            transports.push_back(transport);
        }
    }
    neighbours = all.release();
    for (layout::Transport* const transport : transports) {
        transport->iface_open = open_neighbour;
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

} // namespace ipcx::uct
