// Wraps a CUDA stream so that the end of its work can be seen without a driver call.
#pragma once

#include "copy/engine/bounce.h"
#include "copy/engine/kernel.h"

namespace ipcx::copy {

// Numbers the work on a stream, from 1, and tells which numbers have finished. The GPU stores each
// finished number in the completion word, which is in pinned host memory. If that word cannot be
// allocated or written, the driver is asked instead.
//
// The class owns the stream and the engines that work on it. The stream's context must be current
// for each member that is not `const`, except for `poll`.
class CompletionStream {
public:
    CompletionStream(const cuda::Context& context, cuda::Stream::Kind kind)
        : stream(context, kind), context_(context), kind_(kind)
    {
    }

    [[nodiscard]] cuda::Stream::Kind kind() const { return kind_; }

    // These two functions give the stream's engines, and create each at its first use. They return
    // null if the engine cannot be created.
    KernelEngine* kernel(Kernels& kernels) noexcept;
    BounceEngine* bounce() noexcept;
    [[nodiscard]] KernelEngine& kernel_in_use() const { return *kernel_.existing(); }

    // Launches the copy kernel and returns the launch's number, or throws and launches nothing. A
    // call of `kernel` must have succeeded before.
    uint64_t launch(KernelEngine::Launch launch);

    // Gives one number to all the work that was put on `stream` since the last number. Unless
    // `signal` follows, only `query` can learn that this work has ended.
    uint64_t commit() { return ++committed_; }
    // Has the stream store the number of the last `commit` in the completion word, once the work
    // with that number has ended.
    void signal() noexcept;
    // Whether some unfinished work will not store its number, so that only `query` finds its end.
    [[nodiscard]] bool needs_queries() const { return signalled_ != committed_ && !is_idle(); }

    // Reads the completion word, with no driver call.
    void poll();
    // Asks the driver whether all work has ended. Throws if the stream has failed.
    void query();
    // Counts all work as finished. Call this function only for a stream that has failed, and so
    // runs nothing more.
    void give_up() { finished_ = committed_; }

    [[nodiscard]] uint64_t last_seq() const { return committed_; }
    [[nodiscard]] bool has_finished(uint64_t seq) const { return finished_ >= seq; }
    [[nodiscard]] uint64_t unfinished() const { return committed_ - finished_; }
    [[nodiscard]] bool is_idle() const { return unfinished() == 0; }

    cuda::Stream stream;

private:
    // The stream's pinned host memory. `done` is the completion word.
    struct Page {
        alignas(64) std::atomic<uint32_t> done{0};
        alignas(64) CancelMirror mirror;
    };

    Page* page() noexcept;

    const cuda::Context context_;
    const cuda::Stream::Kind kind_;
    Lazy<cuda::PinnedBuffer> pinned_;
    Page* page_ = nullptr;
    Lazy<KernelEngine> kernel_;
    Lazy<BounceEngine> bounce_;

    uint64_t committed_ = 0;
    uint64_t signalled_ = 0;
    uint64_t finished_ = 0;
};

} // namespace ipcx::copy
