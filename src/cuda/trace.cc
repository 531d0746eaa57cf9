#include "cuda/trace.h"

// NVTX is a header alone, and a toolkit can be installed without it.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
namespace {

void nvtxInitialize(const void* /*reserved*/) {}
void nvtxRangePushA(const char* /*name*/) {}
void nvtxRangePop() {}

} // namespace
#endif

namespace ipcx::cuda {

TraceRange::TraceRange(const char* name) noexcept
{
    // Left to itself, NVTX fills its table while other threads read it.
    [[maybe_unused]] static const bool ready = (nvtxInitialize(nullptr), true);
    nvtxRangePushA(name);
}

TraceRange::~TraceRange()
{
    nvtxRangePop();
}

} // namespace ipcx::cuda
