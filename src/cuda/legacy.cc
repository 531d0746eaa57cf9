#include "cuda/legacy.h"

#include "cuda/release.h"

#include <bit>

namespace ipcx::cuda {

Blob export_legacy(const Allocation& allocation)
{
    const ContextScope scope(Context::from_handle(allocation.context));
    CUipcMemHandle handle{};
    IPCX_CU(cuIpcGetMemHandle, &handle, allocation.span.start).or_throw();
    return std::bit_cast<Blob>(handle);
}

LegacyMapping::LegacyMapping(const Context& context, const Blob& handle) : context_(context)
{
    const ContextScope scope(context);
    IPCX_CU(cuIpcOpenMemHandle, &address_, std::bit_cast<CUipcMemHandle>(handle),
            CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        .or_throw();
}

LegacyMapping::~LegacyMapping()
{
    release_in(context_, "a mapping of a peer's cudaMalloc memory",
               [&] { return IPCX_CU(cuIpcCloseMemHandle, address_); });
}

} // namespace ipcx::cuda
