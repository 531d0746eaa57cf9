#include "copy/engines.h"

namespace ipcx::copy {

// Both priorities are above the program's usual ones, so that a batch that has begun also ends,
// whatever the program launches meanwhile.
Engines::Engines(const cuda::Context& context, Path path, memory::Timelines& timelines)
    : context_(context), priority_(path == Path::bulk ? cuda::Stream::Priority::high
                                                      : cuda::Stream::Priority::highest),
      timelines_(timelines), pinned_(context, sizeof(Page)), page_(*new (pinned_.data()) Page)
{
}

Track& Engines::track_for(Engine engine)
{
    if (Track* track = existing_track(engine)) {
        return *track;
    }
    return engine == Engine::kernel
               ? kernel_track_.emplace(context_, priority_, timelines_, pinned_, page_.kernel_done)
               : copy_track_.emplace(context_, priority_, timelines_, pinned_, page_.copy_done);
}

KernelEngine& Engines::kernel()
{
    return kernel_ ? *kernel_ : kernel_.emplace(context_, track_for(Engine::kernel), page_.gate);
}

BounceEngine& Engines::bounce()
{
    return bounce_ ? *bounce_ : bounce_.emplace(context_, track_for(Engine::bounce).stream);
}

} // namespace ipcx::copy
