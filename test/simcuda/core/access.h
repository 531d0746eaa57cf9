#pragma once

#include "simcuda/core/settings.h"

#include <span>

namespace simcuda {

// What each device may do with a VMM mapping or a pool.
class Access {
public:
    // The rights that a batch asks for over memory on `owner`. One bad entry rejects them all.
    Access changed(std::span<const CUmemAccessDesc> batch, int owner) const;

    CUmemAccess_flags of(int device) const { return flags_.at(device); }
    void set(int device, CUmemAccess_flags flags) { flags_.at(device) = flags; }
    CUmemAccess_flags widest() const;

private:
    std::array<CUmemAccess_flags, max_devices> flags_{};
};

// The device that a location names.
int device_at(const CUmemLocation& location);

} // namespace simcuda
