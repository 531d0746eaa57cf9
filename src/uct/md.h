// ipcx's memory domains, which register memory and pack its keys.
#pragma once

#include "compat/ucx.h"
#include "runtime/runtime.h"
#include "uct/device.h"
#include "uct/offer.h"

namespace ipcx::uct {

// One of ipcx's memory domains, with the run of devices that belong to it.
struct MdKind {
    std::string_view name;
    Device first_device;
    size_t device_count;
};

// GPU memory and host memory have separate memory domains. If one domain registered both, UCP would
// choose that domain's lane and drop the lane of cma or InfiniBand.
//
// The domain for Device::mappings has to precede the others (see uct/mapping_note.h). So there is
// one for each transport name under which ipcx may run, and UCP keeps at most one of them.
inline constexpr MdKind gpu_md{"cuda_ipcx", Device::cuda, 2};
inline constexpr MdKind host_md{"cuda_ipcx_host", Device::host, 1};
inline constexpr MdKind net_md{"cuda_ipcx_net", Device::host_net, 1};
inline constexpr MdKind mappings_md{"cuda_ipcx_map", Device::mappings, 1};
inline constexpr MdKind alias_mappings_md{"cuda_ipcx_map2", Device::mappings, 1};
inline constexpr std::array md_kinds{gpu_md, host_md, net_md, mappings_md, alias_mappings_md};

// Records under which transport name a memory domain lists its devices (see uct/offer.h). Every
// memory domain of ipcx's begins with an OfferingMd, and so does a probe's (see uct/probe.h).
struct OfferingMd : layout::Md {
    Offer offer;

    static OfferingMd& of(uct_md_h md)
    {
        return static_cast<OfferingMd&>(*reinterpret_cast<layout::Md*>(md));
    }
};

// What a uct_md_h of ipcx's points to, unless the domain offers nothing or is the probe.
struct Md : OfferingMd {
    Runtime::Handle runtime;
    const MdKind& kind;

    static Md& of(uct_md_h md) { return static_cast<Md&>(OfferingMd::of(md)); }
};

ucs_status_t md_open(layout::Component* component, const char* name, const void* config,
                     uct_md_h* opened);

} // namespace ipcx::uct
