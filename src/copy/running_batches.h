// Tracks a worker's batches from the time that they are on a stream until they have ended.
#pragma once

#include "copy/batch_issuer.h"

namespace ipcx::copy {

// Finds out which of the batches on a worker's streams have ended or failed, and has their ops
// reported. It also withdraws kernel batches that have waited too long for the GPU: it cancels
// those that have not started, and issues them again to the copy engines.
//
// The class owns the worker's WorkerContexts, which hold the streams. It is used under its queue's
// lock, unless a member says otherwise.
class RunningBatches {
public:
    // `forced` is the engine that the user insists on, if any.
    RunningBatches(Contexts& contexts, OpList& list, BatchIssuer& issuer,
                   std::optional<Engine> forced)
        : shared_(contexts), list_(list), issuer_(issuer), forced_(forced)
    {
    }

    // Scheduler::find_context and Scheduler::add_context describe these two functions.
    [[nodiscard]] WorkerContext* find_context(const cuda::Context& context) const;
    WorkerContext& add_context(const cuda::Context& context);

    // Begins to track a batch that has just been issued on `busy`.
    void add(Batch& batch, BusyStream& busy, Time now) noexcept
    {
        ++size_;
        place(batch, busy, now);
    }

    // Finishes the batches that have ended, fails those of failed streams, and withdraws those that
    // are overdue. Returns whether a withdrawal was completed, which frees its stream for new
    // batches.
    bool poll(Time now) noexcept
    {
        has_completed_withdrawal_ = false;
        for_each_busy_stream([&](BusyStream& busy) { poll(busy, now); });
        return has_completed_withdrawal_;
    }

    [[nodiscard]] uint64_t size() const { return size_; }

    // The index of the oldest op in any of the batches, or `limit` if that is lower.
    [[nodiscard]] uint64_t oldest_op(uint64_t limit) const;

    [[nodiscard]] bool may_be_withdrawn(const Batch& batch) const
    {
        return batch.engine == Engine::kernel && uses_selector(batch.route, forced_);
    }

    // Calls `visit` with each stream that has a batch.
    template <typename Visit>
    void for_each_busy_stream(Visit visit) const
    {
        for (const std::unique_ptr<WorkerContext>& context : contexts_) {
            for (BusyStream* const busy : context->streams()) {
                if (!busy->batches.empty()) {
                    visit(*busy);
                }
            }
        }
    }

    template <typename Predicate>
    [[nodiscard]] bool any_batch(Predicate is_sought) const
    {
        bool is_found = false;
        for_each_busy_stream([&](const BusyStream& busy) {
            for (uint64_t at = busy.batches.head(); !is_found && at != busy.batches.tail(); ++at) {
                is_found = is_sought(busy.batches[at]);
            }
        });
        return is_found;
    }

private:
    static void place(Batch& batch, BusyStream& busy, Time now) noexcept;
    void poll(BusyStream& busy, Time now) noexcept;
    bool query(BusyStream& busy, Time now) noexcept;
    void collect(BusyStream& busy, Time now) noexcept;
    void begin_withdrawal(BusyStream& busy, Time now);
    void end_withdrawal(BusyStream& busy, Time now);

    Contexts& shared_;
    OpList& list_;
    BatchIssuer& issuer_;
    const std::optional<Engine> forced_;
    std::vector<std::unique_ptr<WorkerContext>> contexts_;
    uint64_t size_ = 0;                     // The number of batches on all of the streams.
    bool has_completed_withdrawal_ = false; // The result of the `poll` that is under way.
};

} // namespace ipcx::copy
