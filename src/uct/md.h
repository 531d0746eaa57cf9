// The memory domain: registration, and packing keys.
#pragma once

#include "uct/runtime.h"

namespace ipcx::uct {

struct Md : layout::Md {
    Runtime::Handle runtime;

    static Md& of(uct_md_h md) { return static_cast<Md&>(*reinterpret_cast<layout::Md*>(md)); }
};

ucs_status_t md_open(layout::Component* component, const char* name, const void* config,
                     uct_md_h* opened);

} // namespace ipcx::uct
