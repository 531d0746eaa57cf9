// One lane's streams and engines, each made when it is first needed.
#pragma once

#include "copy/bounce_engine.h"
#include "copy/kernel_engine.h"
#include "copy/route.h"

namespace ipcx::copy {

// The kernel has one track. The other is for the copy engines, and never waits behind a kernel.
// The context is current for every call that may make something.
class Engines {
public:
    Engines(const cuda::Context& context, Path path, memory::Timelines& timelines);

    Track& track_for(Engine engine);
    KernelEngine& kernel();
    BounceEngine& bounce();

    // These make nothing.
    Track* existing_track(Engine engine)
    {
        std::optional<Track>& track = engine == Engine::kernel ? kernel_track_ : copy_track_;
        return track ? &*track : nullptr;
    }

    template <typename Visit>
    void for_each_track(Visit visit)
    {
        for (const Engine engine : {Engine::kernel, Engine::driver}) {
            if (Track* track = existing_track(engine)) {
                visit(*track);
            }
        }
    }

private:
    struct Page {
        alignas(64) std::atomic<uint32_t> kernel_done{0};
        alignas(64) std::atomic<uint32_t> copy_done{0};
        alignas(64) GateMirror gate;
    };

    cuda::Context context_;
    cuda::Stream::Priority priority_;
    memory::Timelines& timelines_;
    cuda::PinnedBuffer pinned_;
    Page& page_;
    std::optional<Track> kernel_track_;
    std::optional<Track> copy_track_;
    std::optional<KernelEngine> kernel_;
    std::optional<BounceEngine> bounce_;
};

} // namespace ipcx::copy
