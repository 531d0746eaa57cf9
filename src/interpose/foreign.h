// The two helpers with which several files of this folder write to UCX's own objects.
//
// This folder holds every write that ipcx makes to the state of UCX or of the CUDA driver, and
// every look at UCP's private records. docs/process.md lists them, each with its reason, its guard
// and its test. buildlib/check-includes refuses code in any other folder that uses the means for
// such a write.
#pragma once

#include "compat/layout.h"

#include <utility>

namespace ipcx::interpose {

// Gives write access to an object of UCX's own, such as a component, a transport or UCP's record of
// a resource.
template <typename Object>
Object& writable(const Object& object)
{
    return const_cast<Object&>(object);
}

// Replaces a function in one of UCX's own tables, which lie in writable memory. Returns the
// function that was there.
template <typename Pointer>
Pointer replace_slot(const layout::Slot* table, size_t slot, Pointer replacement)
{
    return reinterpret_cast<Pointer>(
        std::exchange(writable(table[slot]), reinterpret_cast<layout::Slot>(replacement)));
}

} // namespace ipcx::interpose
