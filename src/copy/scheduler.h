// Takes a worker's ops to the GPU in batches, in order, and learns of their end.
//
// A batch that must follow another goes on that one's stream, or waits here until it has ended.
// Nothing passes a batch that waits.
#pragma once

#include "copy/engine/batch_call.h"
#include "copy/op_list.h"
#include "copy/worker_context.h"
#include "cuda/pinned.h"

#include <functional>

namespace ipcx::copy {

// The queue's lock guards it.
class Scheduler {
public:
    using ProxyFor = std::function<std::shared_ptr<Proxy>(const channel::Identity& owner)>;

    // `forced` is the engine that the user insists on.
    Scheduler(Contexts& contexts, OpList& list, std::optional<Engine> forced, ProxyFor proxy_for);

    // Valid while it has ops, or until the next call. Only the worker's thread calls these two, and
    // the first needs no lock.
    [[nodiscard]] WorkerContext* find_context(const cuda::Context& context) const;
    WorkerContext& add_context(const cuda::Context& context);

    // Before the first op, so that submitting needs no memory. `add_context` includes it.
    void make_room();

    // Submits the waiting ops, or as many as the batches under way allow.
    void submit(Time now) noexcept;

    // A launch costs as much as posting dozens of ops. So a second batch waits until it is the
    // equal of the first, and a third until one has ended.
    [[nodiscard]] bool is_worth_submitting() const
    {
        return unfinished_ == 0 || (unfinished_ == 1 && list_.waiting() >= last_batch_ops_);
    }

    // Finishes the batches that have ended, withdraws the overdue, and finds failed streams.
    void poll(Time now) noexcept;

    [[nodiscard]] bool has_batches() const { return unfinished_ != 0; }
    [[nodiscard]] bool is_held_up() const { return is_held_up_; }

    // Whether this op may yet be given to the GPU, for the first time or after a withdrawal.
    [[nodiscard]] bool may_submit(uint64_t index) const;

    // What the endpoint's proxy has not begun, it never will.
    void cancel_jobs(const Endpoint& endpoint) noexcept;

private:
    struct Delegated {
        Batch batch;
        uint64_t op_index = 0;        // Of one of the ops that the job copies.
        std::shared_ptr<Proxy> proxy; // Null if it copies none.
        std::shared_ptr<ProxyJob> job;
    };

    // scheduler.cc
    bool submit_batch(Batch& batch, Time now);
    void release_host_memory() noexcept;
    Engine choose_engine(const Batch& batch, Time now);
    BusyStream* choose_stream(Batch& batch);
    bool launch(Batch& batch, BusyStream& busy) noexcept;
    void copy(Batch& batch, BusyStream& busy) noexcept;
    bool copy_by_batch_call(Batch& batch, CompletionStream& stream) noexcept;
    void copy_each(Batch& batch, CompletionStream& stream) noexcept;
    void place(Batch& batch, BusyStream& busy, Time now) noexcept;
    [[nodiscard]] bool allows_kernel(Route route) const;
    [[nodiscard]] bool adapts(Route route) const { return !forced_ && route.path != Path::driver; }
    [[nodiscard]] bool may_be_withdrawn(const Batch& batch) const
    {
        return batch.engine == Engine::kernel && adapts(batch.route);
    }

    // scheduler_proxy.cc
    bool delegate(Batch& batch);
    [[nodiscard]] const Endpoint* endpoint_of(const Delegated& delegated) const;
    [[nodiscard]] bool follows_a_job(const Batch& batch, const Endpoint* own);
    void advance_proxies(Time now) noexcept;
    void poll_jobs(Time now) noexcept;

    // scheduler_poll.cc
    void poll(BusyStream& busy, Time now) noexcept;
    bool query(BusyStream& busy, Time now) noexcept;
    void collect(BusyStream& busy, Time now) noexcept;
    void begin_withdrawal(BusyStream& busy, Time now);
    void end_withdrawal(BusyStream& busy, Time now);
    void retire() noexcept;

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

    // Of those on streams.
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

    Contexts& shared_;
    OpList& list_;
    const std::optional<Engine> forced_;
    const ProxyFor proxy_for_;
    std::vector<std::unique_ptr<WorkerContext>> contexts_;

    std::list<Delegated> delegated_;

    cuda::PinnedHold pinned_; // Of the host memory of the batches that are on streams.

    uint64_t unfinished_ = 0; // Batches, on streams and with proxies.
    uint64_t last_batch_ops_ = 0;
    std::optional<Engine> last_engine_;
    bool is_held_up_ = false; // The next batch waits for something that `poll` has yet to see.

    // For the batch being submitted.
    Hazards hazards_;
    std::vector<CopyDesc> parallel_;
    std::vector<CopyDesc> serial_;
    BatchCall batch_call_;
};

inline Engine copy_engine_for(Route route)
{
    return route.is_within_gpu() ? Engine::bounce : Engine::driver;
}

} // namespace ipcx::copy
