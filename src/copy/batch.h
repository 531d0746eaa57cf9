// A run of a lane's transfers that leaves together, and the steps that turn it into moves.
#pragma once

#include "copy/transfer.h"
#include "util/clock.h"
#include "util/ring.h"

#include <array>

namespace ipcx::copy {

class Track;

struct Batch {
    uint64_t first = 0; // Indexes into the lane's transfers.
    uint64_t end = 0;
    Engine engine = Engine::kernel;
    Track* track = nullptr; // Null if nothing was issued.
    uint32_t number = 0;    // On the track's timeline.
    uint32_t ticket = 0;    // At the kernel's gate.
    Load load;
    bool follows_fence = false;
    Time issued;
};

// Takes transfers from `first` on, up to a fence or a limit. The load is an upper bound.
Batch gather(const Ring<Transfer>& transfers, uint64_t first, uint32_t max_count,
             uint64_t enough_bytes);

void pin_regions(Ring<Transfer>& transfers, const Batch& batch);

// Fails the transfers whose local buffer the program has freed since it posted them.
void recheck_local_buffers(Ring<Transfer>& transfers, const Batch& batch);

// Fails the transfers whose key has been revoked, and joins the others where they lie end to end.
// `moves` has room for them all.
void plan_moves(Ring<Transfer>& transfers, Batch& batch, std::vector<Move>& moves);

// Fails those of the transfers that had not failed yet, and logs why.
void fail_transfers(Ring<Transfer>& transfers, uint64_t first, uint64_t end, const Error& error);

void count_finished(const Ring<Transfer>& transfers, const Batch& batch);

// For one transfer or a run of them. A peer's end and a cancellation are no news to the user.
void log_failure(const Error& error);

} // namespace ipcx::copy
