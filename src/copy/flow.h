// One endpoint's transfers, as flush and fence see them.
#pragma once

#include "copy/route.h"
#include "util/ring.h"

namespace ipcx::copy {

class Lane;

// Transfers end in any order across lanes, so they are counted by epoch. A flush or a fence closes
// the current epoch; epochs end in order.
class Flow {
public:
    // A transfer that a fence keeps out of its lane for now.
    struct Held {
        Transfer transfer;
        cuda::Context context;
        Route route;
        uint64_t local_allocation = 0;
        uint64_t barrier = 0;
    };

    struct Flush {
        void* completion = nullptr;
        Status status = Status::ok;
    };

    Flow() { epochs_.push({}); }

    [[nodiscard]] bool is_idle() const { return outstanding_ == 0 && epochs_.size() == 1; }

    // Counts a new transfer in.
    void enter(Transfer& transfer)
    {
        transfer.flow = this;
        transfer.epoch = static_cast<uint32_t>(epochs_.tail() - 1);
        transfer.follows_fence = std::exchange(fenced_, false) && outstanding_ != 0;
        ++epochs_.back().outstanding;
        ++outstanding_;
    }

    // Whether the next transfer has to wait before it may join `lane`. A lane keeps a fence by
    // itself, but only among its own transfers.
    [[nodiscard]] bool must_hold(const Lane* lane) const
    {
        return !held.empty() ||
               (epochs_.head() < barrier_ && outstanding_ != 0 && lane != sole_lane_);
    }
    void note_lane(const Lane* lane)
    {
        sole_lane_ = outstanding_ == 0 || sole_lane_ == lane ? lane : nullptr;
    }
    [[nodiscard]] uint64_t barrier() const { return barrier_; }
    [[nodiscard]] bool can_release() const
    {
        return !held.empty() && held[held.head()].barrier <= epochs_.head();
    }

    void leave(const Transfer& transfer)
    {
        Epoch& epoch = epochs_[transfer.epoch];
        --epoch.outstanding;
        --outstanding_;
        // A transfer without a completion has only the flush to report its failure.
        if (transfer.status != Status::ok && transfer.completion == nullptr) {
            epoch.flush.status = transfer.status;
        }
    }

    void fence();
    void add_flush(void* completion);

    // For an idle flow: the failure that no flush has reported yet.
    Status take_failure() { return std::exchange(epochs_.back().flush.status, Status::ok); }

    [[nodiscard]] bool has_closed_epochs() const { return epochs_.size() > 1; }

    [[nodiscard]] bool has_news() const
    {
        return can_release() || (has_closed_epochs() && epochs_[epochs_.head()].outstanding == 0);
    }

    // Takes the oldest closed epoch, if it has ended or `regardless`.
    std::optional<Flush> take_epoch(bool regardless);

    Ring<Held> held;
    bool is_listed = false; // In its queue's list of flows to attend to.

private:
    struct Epoch {
        uint64_t outstanding = 0;
        Flush flush;
    };

    Ring<Epoch> epochs_; // The last one is open.
    uint64_t outstanding_ = 0;
    uint64_t barrier_ = 0; // New transfers come after every epoch before this one.
    bool fenced_ = false;
    const Lane* sole_lane_ = nullptr; // Null if the outstanding transfers are in several.
};

} // namespace ipcx::copy
