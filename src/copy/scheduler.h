// Decides where a worker's waiting ops go: into which batch, to which engine and onto which stream.
#pragma once

#include "copy/proxy_batches.h"
#include "copy/running_batches.h"

namespace ipcx::copy {

// Submits a worker's ops in batches, and keeps their order wherever it matters. A batch that must
// follow another goes on the stream of that batch, or waits until that batch has ended. No later op
// passes a batch that waits.
//
// The scheduler owns the objects that issue the batches and track them to their end. It is used
// under its queue's lock, unless a member says otherwise.
class Scheduler {
public:
    // `forced` is the engine that the user insists on, if any.
    Scheduler(Contexts& contexts, OpList& list, std::optional<Engine> forced, ProxyFor proxy_for);

    // The worker's streams in `context`, or null if `add_context` has not been called for it. Only
    // the worker's thread may call this function, and it needs no lock.
    [[nodiscard]] WorkerContext* find_context(const cuda::Context& context) const
    {
        return running_.find_context(context);
    }

    // Prepares the worker to use `context`. Only the worker's thread may call this function. A
    // WorkerContext stays valid while it has ops, and otherwise until the next `add_context`.
    WorkerContext& add_context(const cuda::Context& context);

    // Allocates what submitting needs. This function, or `add_context`, must be called before the
    // first op is queued.
    void make_room();

    // Submits the waiting ops, or as many of them as the unfinished batches allow.
    void submit(Time now) noexcept;

    // Whether the waiting ops justify a launch, which costs as much as posting dozens of ops. While
    // one batch is unfinished, they do so only if they are as many as the ops of the last batch.
    // While two or more batches are unfinished, they never do.
    [[nodiscard]] bool is_worth_submitting() const
    {
        return unfinished() == 0 || (unfinished() == 1 && list_.waiting() >= last_batch_ops_);
    }

    // Finishes the batches that have ended or failed, and withdraws the kernel batches that are
    // overdue. To withdraw a batch is to cancel it and give it to another engine; see
    // RunningBatches.
    void poll(Time now) noexcept;

    // Whether any batch has been submitted and has not finished.
    [[nodiscard]] bool has_batches() const { return unfinished() != 0; }

    // Whether the next batch waits for something that only `poll` can find, such as a batch's end.
    [[nodiscard]] bool is_held_up() const { return is_held_up_; }

    // Whether the op at `index` may yet be given to the GPU, for the first time or after a
    // withdrawal.
    [[nodiscard]] bool may_submit(uint64_t index) const;

    // Cancels the endpoint's proxy jobs, so that the copies that have not begun never will.
    void cancel_jobs(const Endpoint& endpoint) noexcept { proxied_.cancel(endpoint); }

private:
    [[nodiscard]] uint64_t unfinished() const { return running_.size() + proxied_.size(); }

    bool submit_batch(Batch& batch, Time now);
    bool submit_to_proxy(const Batch& batch);
    [[nodiscard]] bool allows_kernel(Route route) const;
    Engine choose_engine(const Batch& batch, Time now);
    BusyStream* choose_stream(Batch& batch);
    void retire() noexcept;
    void release_host_memory() noexcept;

    OpList& list_;
    const std::optional<Engine> forced_;
    BatchIssuer issuer_;
    RunningBatches running_;
    ProxyBatches proxied_;

    uint64_t last_batch_ops_ = 0;
    std::optional<Engine> last_engine_;
    bool is_held_up_ = false;
    Hazards hazards_; // The accesses of the batch that is being submitted.
};

} // namespace ipcx::copy
