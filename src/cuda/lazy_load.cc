#include "cuda/lazy_load.h"

#include "cuda/release.h"

namespace ipcx::cuda {

LazyLoadProbe::LazyLoadProbe(const Context& context)
    : context_(context), stream_(context, Stream::Kind::high_priority)
{
    // With timing, the GPU would have to record it.
    IPCX_CU(cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING).or_throw();
}

LazyLoadProbe::~LazyLoadProbe()
{
    release_in(context_, "an event", [&] { return IPCX_CU(cuEventDestroy, event_); });
}

bool LazyLoadProbe::is_pending()
{
    stream_.record(event_);
    return !IPCX_CU(cuEventQuery, event_).is_ready();
}

} // namespace ipcx::cuda
