// Chooses between the copy kernel and the GPU's copy engines, by how long recent batches have
// taken.
#pragma once

#include "cuda/device.h"
#include "util/clock.h"

#include <array>
#include <cstdint>

namespace ipcx::copy {

struct BatchSize {
    uint32_t copies = 0;
    uint64_t bytes = 0;

    void operator+=(BatchSize more) { *this = {copies + more.copies, bytes + more.bytes}; }
};

// Estimates how many seconds an engine takes for a batch.
struct CostModel {
    double per_batch = 0; // In seconds.
    double per_copy = 0;  // In seconds.
    double bytes_per_second = 1;

    [[nodiscard]] double of(BatchSize size) const
    {
        return per_batch + per_copy * size.copies +
               static_cast<double>(size.bytes) / bytes_per_second;
    }
};

// Bounds on how long a batch took. The exact time is unknown, because a worker may poll late.
struct Timing {
    double at_least = 0; // The batch was seen unfinished after this many seconds.
    double at_most = 0;  // The batch was seen finished after this many seconds.
};

// Predicts which engine is better for a batch on one kind of route. The kernel is usually faster,
// but it is late when other work occupies the GPU, which the copy engines need not wait for.
//
// The class holds only estimates. It is used under its queue's lock, and never throws.
class EngineSelector {
public:
    // A kernel batch that waits too long for the GPU is withdrawn, which means that it is cancelled
    // and given to the copy engines. No batch is withdrawn before it has waited this long.
    static constexpr Duration least_timeout = std::chrono::microseconds(400);

    // Makes a selector between the kernel and the bounce engine, for copies within a GPU whose
    // memory copies `bytes_per_second`.
    static EngineSelector within_gpu(double bytes_per_second);
    // Makes a selector between the kernel and driver copies, for copies that cross `link`.
    static EngineSelector over(cuda::Link link);

    // The number of blocks that a kernel::LoopingBatch needs to fill the link. Zero for copies
    // within a GPU.
    [[nodiscard]] uint32_t link_blocks() const { return link_blocks_; }

    // Records that the processes at `endpoints`, a set of Endpoint::bit, share this GPU and its
    // link to the host.
    void note_peers(uint64_t endpoints, Time now);

    // Whether the kernel should copy a batch of this size. `blocked_for` is the number of seconds
    // for which a withdrawn kernel has been holding up its stream.
    bool prefers_kernel(BatchSize size, double blocked_for, Time now);

    // How long to wait for kernel batches of this size before they are withdrawn. Waiting as long
    // as the copy engines would take costs at most twice as much as the best choice.
    [[nodiscard]] Duration timeout(BatchSize size) const;

    // These three functions correct the estimates by what has happened to a batch.
    void kernel_took(BatchSize size, Timing timing, Time now);
    void kernel_was_withdrawn(Duration waited, Time now);
    void copy_engine_took(BatchSize size, Timing timing);

private:
    EngineSelector(CostModel kernel, CostModel copy_engine, uint32_t link_blocks);

    [[nodiscard]] double copy_engine_estimate(BatchSize size) const;
    [[nodiscard]] double copy_engine_cost(BatchSize size) const
    {
        return scale_ * copy_engine_estimate(size);
    }
    // Whether the copies stay within a GPU, where the kernel is the fastest engine unless it has to
    // wait.
    [[nodiscard]] bool is_within_gpu() const { return link_blocks_ == 0; }
    void widen_if_slow(BatchSize size, Timing timing);
    void found_late(double delay, unsigned weight, Time now);

    CostModel kernel_;
    CostModel copy_engine_;
    uint32_t link_blocks_;
    bool may_widen_ = false; // True while `link_blocks_` may still be doubled.
    // The number of consecutive large batches that have left the link at least half idle.
    unsigned slow_run_ = 0;
    // The time that the copy engines really take, divided by their estimate.
    double scale_ = 1;

    // The endpoints that `note_peers` was given since `period_began_`, and in the period before
    // that. `note_peers` begins a new period when the current one has lasted 250 ms.
    std::array<uint64_t, 2> peers_{};
    Time period_began_;

    // A score that rises with each late kernel, and falls with each prompt kernel. A kernel is late
    // if it was withdrawn or took longer than `kernel_took` allows for its batch, and prompt if it
    // was seen to end within that time.
    unsigned late_count_ = 0;
    double delay_ = 0; // How many seconds the last late kernel had to wait.
    Time last_late_;

    // The seconds that the copy engines have cost beyond what a prompt kernel would have. While
    // they are used, nothing shows that the GPU has become free. So the kernel is tried again once
    // this cost has reached `trial_price_` times `delay_`.
    double extra_cost_ = 0;
    double trial_price_;
    unsigned prompt_run_ = 0; // The number of prompt kernels since the last late kernel.
};

} // namespace ipcx::copy
