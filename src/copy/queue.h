// One worker's transfers. Used by one thread at a time; completions may call back into it.
#pragma once

#include "copy/contexts.h"
#include "copy/flow.h"

namespace ipcx::copy {

// One contiguous part of an operation.
struct Part {
    Span local;
    uint64_t remote = 0;
    memory::Lease* lease = nullptr;
};

class Queue {
public:
    // Called once for each transfer and each flush that has a completion.
    using Complete = void (*)(void* completion, Status status);

    Queue(Contexts& contexts, Complete complete, Duration timeout);
    Queue(const Queue&) = delete;
    Queue& operator=(const Queue&) = delete;
    ~Queue();

    // Queues all of the parts, or throws and queues none. Returns how many transfers they became.
    size_t post(Flow& flow, Direction direction, std::span<const Part> parts, void* completion);

    void fence(Flow& flow);

    // `flow` is not idle. The completion comes once its transfers so far have ended.
    void flush(Flow& flow, void* completion);

    // What has not begun never will. The completions still wait for what has.
    void cancel(Flow& flow);

    // Cancels, waits up to the time limit for what is running, and completes everything now.
    void close(Flow& flow) noexcept;

    // Whether every completion has been delivered.
    [[nodiscard]] bool is_flushed() const { return outstanding_ == orphans_ && listed_.empty(); }

    // Returns the number of completions.
    unsigned progress() noexcept
    {
        return outstanding_ == 0 && listed_.empty() ? 0 : make_progress();
    }

    // Has `wake` called when there is news. Returns when to call `progress` even if there is none:
    // never if the queue is idle, now if there is news already.
    Time prepare_sleep(void (*wake)(void*), void* argument) noexcept;

private:
    // What checking a part has found.
    struct Target {
        Lane* lane = nullptr;
        uint64_t remote_to_mapped = 0; // To be added.
        uint64_t local_allocation = 0;
    };

    // Scattered transfers come in long runs with one key and one local allocation, and need only
    // their ranges checked. Holds, like the local ranges, while a transfer of the run is
    // outstanding.
    struct Run {
        const memory::Lease* lease = nullptr;
        Span local;
        uint32_t frees = 0;
        Target target;
    };

    Target check(const Part& part);
    Target start_run(const Part& part);
    void forget_checks();
    size_t enqueue(Flow& flow, Direction direction, const Part& part, const Target& target,
                   void* completion) noexcept;
    ContextState& state_of(const cuda::Context& context);
    Lane& lane_for(const cuda::Context& context, Route route);
    Lane& lane_with_least_work(const cuda::Context& context, Route route);
    void list(Flow& flow) noexcept;

    unsigned make_progress() noexcept;
    void finish(const Transfer& transfer) noexcept;
    unsigned attend_to_flows() noexcept;
    void release(Flow& flow) noexcept;
    void shed_dead_lanes() noexcept;

    Contexts& contexts_;
    const Complete complete_;
    const Duration timeout_;

    LocalRanges local_ranges_;
    std::vector<std::shared_ptr<ContextState>> states_;
    std::vector<std::unique_ptr<Lane>> lanes_;
    Run run_;
    std::vector<Target> targets_;
    std::vector<Flow*> listed_; // Those with a flush or a fence under way.
    uint64_t outstanding_ = 0;
    uint64_t orphans_ = 0;              // Those of them whose flow is closed.
    bool has_news_of_contexts_ = false; // One is new or has failed, so others may be dead.
};

} // namespace ipcx::copy
