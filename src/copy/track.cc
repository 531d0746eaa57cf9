#include "copy/track.h"

#include "util/log.h"
#include "util/status.h"

namespace ipcx::copy {

void Track::signal(uint32_t batch) noexcept
{
    try {
        stream.store(done_address, batch);
        timeline.set_unreported(std::nullopt);
    } catch (const Error& error) {
        IPCX_LOG(debug, "polling a stream: %s", error.what());
        timeline.set_unreported(batch);
    }
}

void Track::check()
{
    if (timeline.unfinished() != 0 && stream.is_idle()) {
        timeline.finish_all();
    }
}

void Track::call_when_idle(void (*function)(void*), void* argument)
{
    catch_up();
    if (timeline.unfinished() != 0 && call_after_ != timeline.begun()) {
        stream.call(function, argument);
        call_after_ = timeline.begun();
    }
}

} // namespace ipcx::copy
