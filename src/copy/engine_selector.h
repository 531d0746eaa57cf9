// Chooses between the kernel and the copy engines, from the completion times that it is shown.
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

struct CostModel {
    double per_batch = 0; // Seconds.
    double per_copy = 0;
    double bytes_per_second = 1;

    [[nodiscard]] double of(BatchSize size) const
    {
        return per_batch + per_copy * size.copies +
               static_cast<double>(size.bytes) / bytes_per_second;
    }
};

// A worker that polls late learns only bounds on how long a batch took.
struct Timing {
    double at_least = 0; // It was seen unfinished after this many seconds.
    double at_most = 0;
};

// Holds estimates only. Used under its queue's lock. Never throws.
class EngineSelector {
public:
    static constexpr Duration least_timeout = std::chrono::microseconds(400);

    // Starting estimates for the kernel and the bounce within a GPU that copies this many bytes a
    // second, and for the kernel and the driver over a link.
    static EngineSelector within_gpu(double bytes_per_second);
    static EngineSelector over(cuda::Link link);

    // The looping blocks that fill the link. Zero within a GPU.
    [[nodiscard]] uint32_t link_blocks() const { return link_blocks_; }

    // The processes at these endpoints, a bit each, share this GPU and its link to the host.
    void note_peers(uint64_t endpoints, Time now);

    // `blocked_for` is how long a withdrawn kernel has been holding up its stream.
    bool prefers_kernel(BatchSize size, double blocked_for, Time now);

    // How long to wait for kernel batches of this size before withdrawing them. Waiting as long as
    // the other way would take costs at most twice the best choice.
    [[nodiscard]] Duration timeout(BatchSize size) const;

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
    // Within a GPU, the kernel is the fastest engine unless it has to wait.
    [[nodiscard]] bool is_within_gpu() const { return link_blocks_ == 0; }
    void widen_if_slow(BatchSize size, Timing timing);
    void found_late(double delay, unsigned weight, Time now);

    CostModel kernel_;
    CostModel copy_engine_;
    uint32_t link_blocks_;
    bool may_widen_ = false;
    unsigned slow_run_ = 0; // Long batches in a row that have left the link half idle.
    double scale_ = 1;      // Of what the copy engines take, to their estimate.

    std::array<uint64_t, 2> peers_{}; // Of this period and the one before.
    Time period_began_;

    unsigned late_count_ = 0; // Rises with each late kernel, and falls with each prompt one.
    double delay_ = 0;
    Time last_late_;

    // While the copy engines are used, nothing shows that the GPU has become free. So the kernel is
    // tried again once they have cost `trial_price_` times the delay more than a prompt one would.
    double extra_cost_ = 0;
    double trial_price_;
    unsigned prompt_run_ = 0;
};

} // namespace ipcx::copy
