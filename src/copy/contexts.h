// Keeps what ipcx needs in each of the program's CUDA contexts: the copy kernel, and the streams
// that no worker is using. Releasing either would wait for the program's kernels, so both stay for
// as long as their context does.
#pragma once

#include "copy/completion_stream.h"
#include "util/mutex.h"

#include <map>

namespace ipcx::copy {

// Lets all workers share the copy kernel and reuse the streams of one context. The class owns the
// kernel and the spare streams. Any thread may use it.
class ContextState {
public:
    explicit ContextState(const cuda::Context& context) : context_(context) {}

    [[nodiscard]] const cuda::Context& context() const { return context_; }

    // The copy kernel, or null until `load_kernels` has succeeded.
    [[nodiscard]] Kernels* kernels() const { return loaded_.load(std::memory_order_acquire); }

    // Loads the copy kernel. Only the first call tries. Loading waits for the kernels that are
    // running, so the caller must pick a moment at which none of them can be waiting for an ipcx
    // transfer.
    void load_kernels();

    // Gives an idle spare stream, or else a new stream. The context must be current. Throws if the
    // driver refuses to create the stream.
    std::unique_ptr<CompletionStream> take_stream(cuda::Stream::Kind kind);
    // Takes back a stream that `take_stream` gave, as a spare.
    void keep(std::unique_ptr<CompletionStream> stream) noexcept;

private:
    const cuda::Context context_;
    std::atomic<bool> tried_{false};
    std::optional<Kernels> kernels_;
    std::atomic<Kernels*> loaded_{nullptr};

    Mutex mutex_{LockRank::context_state};
    std::vector<std::unique_ptr<CompletionStream>> spares_ IPCX_GUARDED_BY(mutex_);
    // The number of streams that were ever created. `spares_` has room for all of them.
    size_t streams_ IPCX_GUARDED_BY(mutex_) = 0;
};

// Takes one of a context's streams, and gives it back on destruction. The context must be current
// for the constructor, which throws if there is no stream to be had.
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

// Finds the ContextState of each context, and owns those states. The object lives on when UCX
// closes the transport. Any thread may use it.
class Contexts {
public:
    // Creates the state at the first call for a context. Throws std::bad_alloc if memory runs out.
    std::shared_ptr<ContextState> state_of(const cuda::Context& context);

    // Gives one of the known contexts that has not been destroyed, if there is any.
    std::optional<cuda::Context> any();

    // Calls ContextState::load_kernels for the current context.
    void load_into_current() noexcept;
    // Calls ContextState::load_kernels for the current context and each active primary context.
    void load_into_all() noexcept;

private:
    void load_into(const std::optional<cuda::Context>& context);

    Mutex mutex_{LockRank::contexts};
    std::map<uint64_t, std::shared_ptr<ContextState>> states_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::copy
