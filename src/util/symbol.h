// Looks up symbols in a library that the module is not linked to.
#pragma once

#include "util/status.h"

#include <dlfcn.h>

namespace ipcx {

// Sets `pointer` to the symbol `name` of a library from dlopen. If there is no such symbol, throws
// an Error whose text is `complaint` followed by the symbol's name.
template <typename Pointer>
void resolve(void* library, const char* name, Pointer& pointer, const char* complaint)
{
    pointer = reinterpret_cast<Pointer>(dlsym(library, name));
    if (pointer == nullptr) {
        throw Error(Status::driver_error, "%s %s", complaint, name);
    }
}

} // namespace ipcx
