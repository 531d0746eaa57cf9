#include "cuda/trace.h"

// NVTX is a header alone, and a toolkit can be installed without it.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
namespace {

void nvtxRangePushA(const char* /*name*/) {} // NOLINT(readability-identifier-naming)
void nvtxRangePop() {}                       // NOLINT(readability-identifier-naming)

} // namespace
#endif

namespace ipcx::cuda {

TraceRange::TraceRange(const char* name) noexcept
{
    nvtxRangePushA(name);
}

TraceRange::~TraceRange()
{
    nvtxRangePop();
}

} // namespace ipcx::cuda
