#include "simcuda/core/sharing.h"

#include "simcuda/core/driver.h"

namespace simcuda {

void require_handle_types(int device, unsigned handle_types)
{
    constexpr unsigned known = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC;
    require((handle_types & ~known) == 0, CUDA_ERROR_NOT_SUPPORTED);
    require((handle_types & CU_MEM_HANDLE_TYPE_FABRIC) == 0 ||
                driver().settings.with_fabric[device],
            CUDA_ERROR_NOT_PERMITTED);
}

void export_block(const Block& block, CUmemAllocationHandleType type, void* shareable)
{
    require(shareable != nullptr && (block.info().handle_types & type) != 0);
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        *static_cast<int*>(shareable) = driver().machine->export_descriptor(block);
    } else {
        require(type == CU_MEM_HANDLE_TYPE_FABRIC);
        *static_cast<CUmemFabricHandle*>(shareable) = to_opaque<CUmemFabricHandle>(block.id());
    }
}

std::shared_ptr<Block> import_block(void* shareable, CUmemAllocationHandleType type, BlockKind kind)
{
    Driver& state = driver();
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        const auto descriptor = static_cast<int>(reinterpret_cast<intptr_t>(shareable));
        auto block = state.machine->open_descriptor(descriptor, kind);
        require(!state.settings.shut_out[block->info().device], CUDA_ERROR_INVALID_DEVICE);
        return block;
    }
    require(type == CU_MEM_HANDLE_TYPE_FABRIC && shareable != nullptr);
    require(state.settings.with_fabric.any(), CUDA_ERROR_NOT_PERMITTED);
    return state.machine->open(from_opaque<BlockId>(*static_cast<CUmemFabricHandle*>(shareable)),
                               kind);
}

} // namespace simcuda
