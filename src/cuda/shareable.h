// What VMM chunks and pools have in common towards the driver.
#pragma once

#include "cuda/driver.h"

#include <fcntl.h>

namespace ipcx::cuda {

inline CUmemAllocationHandleType driver_type(ShareableType type)
{
    // CU_MEM_HANDLE_TYPE_FABRIC, which headers before 12.3 lack.
    constexpr auto fabric = static_cast<CUmemAllocationHandleType>(8);
    return type == ShareableType::fabric ? fabric : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

inline CUmemAccessDesc access_for(int device)
{
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return access;
}

// `export_to` takes the place to write the handle to, and returns an Outcome.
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

// The driver imports a fabric handle by its address and a descriptor by its value.
inline void* import_argument(const Shareable& shareable)
{
    if (shareable.type == ShareableType::fabric) {
        return const_cast<uint8_t*>(shareable.fabric.data());
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(static_cast<intptr_t>(shareable.descriptor.get()));
}

} // namespace ipcx::cuda
