// A stream, and the word in pinned host memory that tells how far it has come.
#pragma once

#include "cuda/buffers.h"
#include "cuda/stream.h"
#include "memory/timeline.h"

namespace ipcx::copy {

// Reading the timeline takes no driver call. The rest needs the context to be current.
class Track {
public:
    // `done` lies in `page`.
    Track(const cuda::Context& context, cuda::Stream::Priority priority,
          memory::Timelines& timelines, const cuda::PinnedBuffer& page, std::atomic<uint32_t>& done)
        : stream(context, priority),
          timeline(timelines, done, [this] { return stream.is_at_rest(); }),
          done_address(page.device_address(&done))
    {
    }

    // Has the stream report the end of `batch`. If it will not, `check` finds out instead.
    void signal(uint32_t batch) noexcept;
    [[nodiscard]] bool needs_checks() const { return timeline.unreported().has_value(); }

    // Signals an unreported batch after all, before more work or a sleep follows it.
    void catch_up() noexcept
    {
        if (const std::optional<uint32_t> batch = timeline.unreported()) {
            signal(*batch);
        }
    }

    // Asks the driver, and throws if the stream has failed.
    void check();

    // Has `function` called once the work so far has ended, unless that is arranged already.
    void call_when_idle(void (*function)(void*), void* argument);

    cuda::Stream stream;
    memory::Timeline timeline;
    const uint64_t done_address;

private:
    uint32_t call_after_ = 0;
};

} // namespace ipcx::copy
