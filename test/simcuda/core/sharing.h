// Descriptors and fabric handles, for VMM chunks and pools alike.
#pragma once

#include "simcuda/core/machine.h"

#include <cstring>

namespace simcuda {

// Fails unless memory on the device can be made with these handle types.
void require_handle_types(int device, unsigned handle_types);

void export_block(const Block& block, CUmemAllocationHandleType type, void* shareable);
std::shared_ptr<Block> import_block(void* shareable, CUmemAllocationHandleType type,
                                    BlockKind kind);

// The driver's opaque handles are arrays of bytes with no alignment.
template <typename Opaque, typename Contents>
Opaque to_opaque(const Contents& contents)
{
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    Opaque opaque{};
    std::memcpy(&opaque, &contents, sizeof(contents));
    return opaque;
}

template <typename Contents, typename Opaque>
Contents from_opaque(const Opaque& opaque)
{
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    Contents contents{};
    std::memcpy(static_cast<void*>(&contents), &opaque, sizeof(contents));
    return contents;
}

} // namespace simcuda
