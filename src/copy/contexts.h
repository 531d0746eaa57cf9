// What ipcx keeps in each of the program's contexts: the kernel, and streams that no worker has
// now. Releasing any of it would wait for the program's kernels, so it stays while the context
// does.
#pragma once

#include "copy/completion_stream.h"
#include "util/mutex.h"

#include <map>

namespace ipcx::copy {

// Owns the kernel and the spare streams of one context. For any thread; `take_stream` throws if the
// driver refuses.
class ContextState {
public:
    explicit ContextState(const cuda::Context& context) : context_(context) {}

    [[nodiscard]] const cuda::Context& context() const { return context_; }

    // Null until `load_kernels` has succeeded.
    [[nodiscard]] Kernels* kernels() const { return loaded_.load(std::memory_order_acquire); }

    // Tries once. Waits for running kernels, so only for moments when none can be waiting on us.
    void load_kernels();

    // A spare one or a new one. The context is current.
    std::unique_ptr<CompletionStream> take_stream(cuda::Stream::Kind kind);
    void keep(std::unique_ptr<CompletionStream> stream) noexcept;

private:
    const cuda::Context context_;
    std::atomic<bool> tried_{false};
    std::optional<Kernels> kernels_;
    std::atomic<Kernels*> loaded_{nullptr};

    Mutex mutex_{LockRank::context_state};
    std::vector<std::unique_ptr<CompletionStream>> spares_ IPCX_GUARDED_BY(mutex_);
    size_t streams_ IPCX_GUARDED_BY(mutex_) = 0; // `spares_` has room for all that were made.
};

// The use of one of a context's streams. The context is current when it is made, which may throw.
struct BorrowedStream {
    BorrowedStream(std::shared_ptr<ContextState> owner, cuda::Stream::Kind kind)
        : state(std::move(owner)), stream(state->take_stream(kind))
    {
    }
    BorrowedStream(const BorrowedStream&) = delete;
    BorrowedStream& operator=(const BorrowedStream&) = delete;
    ~BorrowedStream() { state->keep(std::move(stream)); }

    const std::shared_ptr<ContextState> state;
    std::unique_ptr<CompletionStream> stream;
};

// Owns a ContextState for each context, and outlives UCX's closing. For any thread; `state_of`
// throws std::bad_alloc.
class Contexts {
public:
    std::shared_ptr<ContextState> state_of(const cuda::Context& context);

    // One that is alive, if there is any.
    std::optional<cuda::Context> any();

    // See ContextState::load_kernels. The second also looks for active primary contexts.
    void load_into_current() noexcept;
    void load_into_all() noexcept;

private:
    void load_into(const std::optional<cuda::Context>& context);

    Mutex mutex_{LockRank::contexts};
    std::map<uint64_t, std::shared_ptr<ContextState>> states_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::copy
