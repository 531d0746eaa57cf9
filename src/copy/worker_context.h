// One worker's streams in one CUDA context, with the batches that are on them.
#pragma once

#include "copy/batch.h"
#include "copy/contexts.h"

namespace ipcx::copy {

// A kernel batch may be withdrawn and sent again, and a copy behind it would then overtake it. So
// the batches on a stream are either all the kernel's, or none is.
struct BusyStream : BorrowedStream {
    // Well below the depth at which the driver makes a launch wait.
    static constexpr uint64_t max_unfinished = 64;

    BusyStream(std::shared_ptr<ContextState> owner, cuda::Stream::Kind kind);

    [[nodiscard]] const Batch& front() const { return batches[batches.head()]; }
    [[nodiscard]] bool is_blocked() const { return !stream->has_finished(blocked_until); }
    [[nodiscard]] bool carries_kernels() const
    {
        return batches.empty() ? is_blocked()
                               : batches[batches.tail() - 1].engine == Engine::kernel;
    }
    [[nodiscard]] bool can_take(Engine engine, const Batch& batch) const;
    [[nodiscard]] BatchSize outstanding() const;

    Ring<Batch> batches; // Not yet finished.

    Time began;           // When the first batch was free to begin,
    Time seen_unfinished; // and when it was last seen unfinished.
    Time next_query;
    unsigned failed_queries = 0;

    struct Withdrawal {
        BusyStream* side = nullptr;   // Has written the cancel word,
        std::optional<uint64_t> read; // and reads it back under this number.
        unsigned refusals = 0;
    };
    std::optional<Withdrawal> withdrawal;
    uint64_t blocked_until = 0; // The last withdrawn kernel, which still has to run,
    Time blocked_since;         // and since when the stream has been held up.
};

// Borrows streams from the ContextState, and gives them back when it is destroyed. Used under its
// queue's lock.
class WorkerContext {
public:
    explicit WorkerContext(std::shared_ptr<ContextState> state);

    [[nodiscard]] const cuda::Context& context() const { return state_->context(); }
    [[nodiscard]] Kernels* kernels() const { return state_->kernels(); }

    // For every path but the driver's. Each link has one of its own.
    EngineSelector& selector(Route route);

    // The looping blocks that fill the fastest of the batch's links. Zero within a GPU.
    uint32_t link_blocks_for(const Batch& batch);

    // These need the context to be current, and give null if the driver refuses the stream. The
    // copy engines then get any other, so for them the first is null only without host memory.
    BusyStream* stream_for(Engine engine, Route route) noexcept;
    BusyStream* side_stream() noexcept { return at(side); }

    [[nodiscard]] std::span<BusyStream* const> streams() const { return made_; }

    // How long a withdrawn kernel has been waiting, in seconds.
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
