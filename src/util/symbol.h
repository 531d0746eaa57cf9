// Binding to a library that the module is not linked to.
#pragma once

#include "util/status.h"

#include <dlfcn.h>

namespace ipcx {

// If there is no such symbol, throws `complaint` followed by its name.
template <typename Pointer>
void resolve(void* library, const char* name, Pointer& pointer, const char* complaint)
{
    pointer = reinterpret_cast<Pointer>(dlsym(library, name));
    if (pointer == nullptr) {
        throw Error(Status::driver_error, "%s %s", complaint, name);
    }
}

} // namespace ipcx
