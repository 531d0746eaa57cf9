// Legacy handles. Opens are counted, by one context of each device, and the last close waits as a
// free does. A handle dies with its block (INVALID_VALUE) or its owner (INVALID_HANDLE). One from a
// process with the same pid, in another namespace, gives INVALID_CONTEXT.
#include "simcuda/api/entry.h"
#include "simcuda/core/sharing.h"

#include <unistd.h>

using namespace simcuda;

namespace {

struct LegacyHandle {
    int64_t pid;
    uint64_t process_serial;
    uint64_t buffer_id;
    BlockId block;
    size_t offset;
    size_t size;
};

Region& open_mapping(CUdeviceptr address)
{
    Region* region = driver().memory.starting_at(address);
    if (region == nullptr || region->kind != MemoryKind::legacy_import) {
        throw Failure(CUDA_ERROR_INVALID_VALUE);
    }
    return *region;
}

} // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        current_context();
        const Region* region = driver().memory.containing(address);
        if (region == nullptr || region->kind != MemoryKind::legacy) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        out(handle) = to_opaque<CUipcMemHandle>(
            LegacyHandle{getpid(), driver().machine->process_serial(), region->buffer_id,
                         region->block->id(), region->block_offset(), region->size});
        return CUDA_SUCCESS;
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle opaque, unsigned flags)
{
    return driver_call(__func__, [&] {
        Driver& state = driver();
        Context& context = current_context();
        const auto handle = from_opaque<LegacyHandle>(opaque);
        require(address != nullptr && handle.process_serial != 0 &&
                flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        // The driver takes a handle from a process with its own pid for one of its own.
        require(handle.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);

        // One context of each device may have a handle open.
        const ImportKey key{handle.block.serial, handle.buffer_id,
                            static_cast<uint64_t>(context.device)};
        Region* region = state.memory.imported_as(key);
        if (region == nullptr) {
            require(state.machine->is_running(handle.process_serial), CUDA_ERROR_INVALID_HANDLE);
            auto block = state.machine->open(handle.block, BlockKind::legacy);
            const int owner = block->info().device;
            require(!state.settings.shut_out[owner]);
            require(owner == context.device ||
                        (flags != 0 && state.settings.can_reach(context.device, owner)),
                    CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
            region = &state.memory.add(Region::of_import(
                MemoryKind::legacy_import, key, std::move(block), handle.offset, handle.size));
            region->context = &context;
        }
        require(region->context == &context, CUDA_ERROR_INVALID_HANDLE);
        ++region->opens;
        *address = region->start;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    return driver_call(__func__, [&] {
        const Context& context = current_context();
        if (open_mapping(address).opens == 1) {
            stall_until_idle();
            context.require_usable();
        }
        if (--open_mapping(address).opens == 0) {
            driver().memory.remove(address);
        }
    });
}
