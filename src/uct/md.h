// The memory domains: registration, and packing keys.
#pragma once

#include "uct/device.h"
#include "uct/offer.h"
#include "uct/runtime.h"

namespace ipcx::uct {

struct MdKind {
    std::string_view name;
    Device first_device;
    size_t device_count;
};

// If one of them registered both sorts of memory, its lane would push out cma's or InfiniBand's.
inline constexpr std::array md_kinds{
    MdKind{"cuda_ipcx", Device::cuda, 2}, MdKind{"cuda_ipcx_host", Device::host, 1},
    MdKind{"cuda_ipcx_net", Device::host_net, 1}, MdKind{"cuda_ipcx_map", Device::mappings, 1}};

// The start of every memory domain of ipcx's, the probe's included.
struct OfferingMd : layout::Md {
    Offer offer;

    static OfferingMd& of(uct_md_h md)
    {
        return static_cast<OfferingMd&>(*reinterpret_cast<layout::Md*>(md));
    }
};

struct Md : OfferingMd {
    Runtime::Handle runtime;
    const MdKind& kind;

    static Md& of(uct_md_h md) { return static_cast<Md&>(OfferingMd::of(md)); }
};

ucs_status_t md_open(layout::Component* component, const char* name, const void* config,
                     uct_md_h* opened);

} // namespace ipcx::uct
