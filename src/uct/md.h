// The memory domains: registration, and packing keys.
#pragma once

#include "uct/runtime.h"

namespace ipcx::uct {

// If one of them registered both sorts of memory, its lane would push out cma's or InfiniBand's.
inline constexpr std::array<std::string_view, 2> md_names{"cuda_ipcx", "cuda_ipcx_host"};

struct Md : layout::Md {
    Runtime::Handle runtime;
    bool is_for_host_memory;

    static Md& of(uct_md_h md) { return static_cast<Md&>(*reinterpret_cast<layout::Md*>(md)); }
};

ucs_status_t md_open(layout::Component* component, const char* name, const void* config,
                     uct_md_h* opened);

} // namespace ipcx::uct
