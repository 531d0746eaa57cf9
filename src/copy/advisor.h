// Chooses between the kernel and the copy engines, from the completion times that it is shown.
#pragma once

#include "copy/transfer.h"
#include "util/clock.h"

namespace ipcx::copy {

struct CostModel {
    double per_batch = 0; // Seconds.
    double per_move = 0;
    double bytes_per_second = 1;

    [[nodiscard]] double of(Load load) const
    {
        return per_batch + per_move * load.moves +
               static_cast<double>(load.bytes) / bytes_per_second;
    }
};

// A worker that polls late learns only bounds on how long a batch took.
struct Timing {
    double at_least = 0; // It was seen unfinished after this many seconds.
    double at_most = 0;
};

class Advisor {
public:
    static constexpr Duration least_patience = std::chrono::microseconds(400);

    // Starting estimates for the kernel and the bounce within a GPU that copies this many bytes a
    // second, and for the kernel and the driver between two GPUs.
    static Advisor within_gpu(double bytes_per_second);
    static Advisor between_gpus();

    // `blocked_for` is how long a withdrawn kernel has been holding up the kernel's stream.
    bool prefers_kernel(Load load, double blocked_for, Time now);

    // How long to wait for kernel batches of this size before taking them back. Waiting as long as
    // the other way would take costs at most twice the best choice.
    [[nodiscard]] Duration patience(Load load) const;

    void kernel_took(Load load, Timing timing, Time now);
    void kernel_was_withdrawn(Duration waited, Time now);
    void copy_engine_took(Load load, Timing timing);

private:
    Advisor(CostModel kernel, CostModel copy_engine, bool kernel_is_best_when_prompt);

    [[nodiscard]] double copy_engine_cost(Load load) const
    {
        return scale_ * copy_engine_.of(load);
    }
    void found_late(double delay, unsigned weight, Time now);

    CostModel kernel_;
    CostModel copy_engine_;
    bool kernel_is_best_when_prompt_;
    double scale_ = 1; // Of what the copy engines take, to their estimate.

    unsigned doubt_ = 0; // Rises with each late kernel, and falls with each prompt one.
    double delay_ = 0;
    Time last_late_;

    // While the copy engines are used, nothing shows that the GPU has become free. So the kernel is
    // tried again once they have cost `trial_price_` times the delay more than a prompt one would.
    double regret_ = 0;
    double trial_price_;
    unsigned prompt_run_ = 0;
};

} // namespace ipcx::copy
