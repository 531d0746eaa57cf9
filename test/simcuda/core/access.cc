#include "simcuda/core/access.h"

#include "simcuda/core/driver.h"

#include <algorithm>

namespace simcuda {

Access Access::changed(std::span<const CUmemAccessDesc> batch, int owner) const
{
    Access result = *this;
    for (const CUmemAccessDesc& entry : batch) {
        const int device = device_at(entry.location);
        const bool withdraws = entry.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE;
        require(withdraws || entry.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
                entry.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        require(withdraws || driver().settings.can_reach(device, owner), CUDA_ERROR_INVALID_DEVICE);
        result.set(device, entry.flags);
    }
    return result;
}

CUmemAccess_flags Access::widest() const
{
    return std::ranges::max(flags_);
}

int device_at(const CUmemLocation& location)
{
    require(location.type != CU_MEM_LOCATION_TYPE_INVALID);
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED);
    return device_of(location.id);
}

} // namespace simcuda
