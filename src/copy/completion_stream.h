// A stream, its engines, and a word in pinned host memory that tells how far it has come.
#pragma once

#include "copy/engine/bounce.h"
#include "copy/engine/kernel.h"

namespace ipcx::copy {

// Work on it is numbered from 1. It needs nothing but the stream: without the word, the driver is
// asked. Calls that are not `const` need the context to be current, but for `poll`.
class CompletionStream {
public:
    CompletionStream(const cuda::Context& context, cuda::Stream::Kind kind)
        : stream(context, kind), context_(context), kind_(kind)
    {
    }

    [[nodiscard]] cuda::Stream::Kind kind() const { return kind_; }

    // Each is made at its first use, and is null if that is refused.
    KernelEngine* kernel(Kernels& kernels) noexcept;
    BounceEngine* bounce() noexcept;
    [[nodiscard]] KernelEngine& kernel_in_use() const { return *kernel_.existing(); }

    // After `kernel` has succeeded. Returns the launch's number, or throws and launches nothing.
    uint64_t launch(KernelEngine::Launch launch);

    // Numbers the work that was put on `stream` since the last number. Until `signal` follows, only
    // `query` learns of its end.
    uint64_t commit() { return ++committed_; }
    void signal() noexcept;
    [[nodiscard]] bool needs_queries() const { return signalled_ != committed_ && !is_idle(); }

    // Reads the word, with no driver call.
    void poll();
    // Asks the driver, and throws if the stream has failed.
    void query();
    // For a stream that has failed, and so runs nothing more.
    void give_up() { finished_ = committed_; }

    [[nodiscard]] uint64_t last_seq() const { return committed_; }
    [[nodiscard]] bool has_finished(uint64_t seq) const { return finished_ >= seq; }
    [[nodiscard]] uint64_t unfinished() const { return committed_ - finished_; }
    [[nodiscard]] bool is_idle() const { return unfinished() == 0; }

    cuda::Stream stream;

private:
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
