// Helpers for the driver calls that export, import and grant access to VMM chunks and memory pools.
// The calls for the two kinds of memory take the same arguments.
#pragma once

#include "cuda/driver.h"

#include <fcntl.h>

namespace ipcx::cuda {

// Returns the driver's constant for a type of shareable handle.
inline CUmemAllocationHandleType driver_type(ShareableType type)
{
    // This value is CU_MEM_HANDLE_TYPE_FABRIC, which CUDA's headers before 12.3 lack.
    constexpr auto fabric = static_cast<CUmemAllocationHandleType>(8);
    return type == ShareableType::fabric ? fabric : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

// Returns the description of read and write access for `device`.
inline CUmemAccessDesc access_for(int device)
{
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return access;
}

// Exports a handle of the given type. `export_to` makes the driver call: it takes the address to
// write the handle to, and returns an Outcome. Throws if that call fails.
template <typename Export>
Shareable export_as(ShareableType type, Export export_to)
{
    Shareable shareable;
    shareable.type = type;
    if (type == ShareableType::fabric) {
        export_to(shareable.fabric.data()).or_throw();
    } else {
        int number = -1;
        export_to(&number).or_throw();
        shareable.descriptor = Descriptor(number);
        fcntl(number, F_SETFD, FD_CLOEXEC);
    }
    return shareable;
}

// Returns the handle in the form that the driver's import calls take: the address of a fabric
// handle, or the value of a file descriptor.
inline void* import_argument(const Shareable& shareable)
{
    if (shareable.type == ShareableType::fabric) {
        return const_cast<uint8_t*>(shareable.fabric.data());
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(static_cast<intptr_t>(shareable.descriptor.get()));
}

} // namespace ipcx::cuda
