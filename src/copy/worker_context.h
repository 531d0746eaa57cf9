// Holds the streams that one worker uses in one CUDA context, and the batches that are on them.
#pragma once

#include "copy/batch.h"
#include "copy/contexts.h"

namespace ipcx::copy {

// A stream that a worker has borrowed, with the record of the batches that are running on it.
//
// A kernel batch that waits too long for the GPU is withdrawn: it is cancelled, and issued again to
// the copy engines on another stream. A driver copy behind it on the first stream would then
// overtake it. So either all batches on a stream are kernel batches, or none is.
struct BusyStream : BorrowedStream {
    // The most batches that a stream takes. The number is well below the depth at which the driver
    // makes a launch wait.
    static constexpr uint64_t max_unfinished = 64;

    BusyStream(std::shared_ptr<ContextState> owner, cuda::Stream::Kind kind);

    [[nodiscard]] const Batch& front() const { return batches[batches.head()]; }
    // Whether a withdrawn kernel is still on the stream, where it holds up later work.
    [[nodiscard]] bool is_blocked() const { return !stream->has_finished(blocked_until); }
    [[nodiscard]] bool carries_kernels() const
    {
        return batches.empty() ? is_blocked()
                               : batches[batches.tail() - 1].engine == Engine::kernel;
    }
    // Whether the stream has room for the batch now, and may carry the batches of `engine`.
    [[nodiscard]] bool can_take(Engine engine, const Batch& batch) const;
    [[nodiscard]] BatchSize outstanding() const;

    Ring<Batch> batches; // The unfinished batches, oldest first.

    Time began;           // When the oldest batch became free to begin.
    Time seen_unfinished; // When the oldest batch was last seen unfinished.
    Time next_query; // The earliest time to ask the driver again whether the stream has failed.
    unsigned failed_queries = 0;

    // The state of a withdrawal, which lasts until it is known which kernel batches had started.
    struct Withdrawal {
        // The stream that writes the cancellation to the kernel::CancelWord, and reads that word
        // back.
        BusyStream* side = nullptr;
        // The number that the read of the cancel word has on `side`. Empty until the read is
        // issued.
        std::optional<uint64_t> read;
        unsigned refusals = 0; // How often a step of the withdrawal has failed.
    };
    std::optional<Withdrawal> withdrawal;
    // The stream's number for the last withdrawn kernel. That kernel still has to run, though it
    // will copy nothing.
    uint64_t blocked_until = 0;
    Time blocked_since; // When the withdrawn kernels began to hold up the stream.
};

// Gives one worker a stream and an EngineSelector for each kind of transfer in one context. The
// class borrows the streams from the ContextState at their first use, and gives them back when it
// is destroyed. It is used under its queue's lock.
class WorkerContext {
public:
    explicit WorkerContext(std::shared_ptr<ContextState> state);

    [[nodiscard]] const cuda::Context& context() const { return state_->context(); }
    [[nodiscard]] Kernels* kernels() const { return state_->kernels(); }

    // Gives the selector for a route whose path is not Path::driver. Each link has its own
    // selector.
    EngineSelector& selector(Route route);

    // The number of blocks that a kernel::LoopingBatch needs to fill the fastest of the batch's
    // links. Zero for a batch within a GPU.
    uint32_t link_blocks_for(const Batch& batch);

    // Gives the stream on which `engine` copies for `route`. The context must be current. If the
    // driver refuses to create that stream, the result is null for Engine::kernel, and is any other
    // stream for the other engines. For those engines the result is null only if host memory has
    // run out.
    BusyStream* stream_for(Engine engine, Route route) noexcept;
    // Gives the stream that withdrawals and the bounce engine use, or null if the driver refuses to
    // create it. The context must be current.
    BusyStream* side_stream() noexcept { return at(side); }

    [[nodiscard]] std::span<BusyStream* const> streams() const { return made_; }

    // The longest time, in seconds, for which a withdrawn kernel has been holding up one of the
    // streams. Zero if no stream is held up.
    double blocked_for(Time now);

private:
    enum Slot : size_t {
        small,
        bulk,
        second_bulk,
        other_gpu,
        pinned,
        side,
        last_resort,
        first_link
    };

    BusyStream* at(size_t slot) noexcept;

    const std::shared_ptr<ContextState> state_;
    std::array<std::optional<EngineSelector>, link_count> link_selectors_;
    std::optional<EngineSelector> small_selector_;
    std::optional<EngineSelector> bulk_selector_;
    std::array<Lazy<BusyStream>, first_link + link_count> slots_;
    std::vector<BusyStream*> made_;
};

} // namespace ipcx::copy
