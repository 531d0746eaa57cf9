// Decides whether an op leaves in the posting call or waits for more, from how the program has
// posted so far. A burst is the ops that it posts without a pause. Only speed depends on this.
#pragma once

#include "util/clock.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace ipcx::copy {

// A gap this long between two posts ends a burst.
inline constexpr Duration pause = std::chrono::microseconds(20);

// Lets another thread learn that the poster has paused, with no clock in the posting call.
class PauseDetector {
public:
    // `posts` only ever rises. The answer is also yes once a millisecond, while the poster goes on.
    bool has_paused(uint64_t posts, Time now, Duration least = pause)
    {
        if (std::exchange(seen_posts_, posts) != posts) {
            first_seen_ = now - last_seen_ < longest_wait ? first_seen_ : now;
            last_seen_ = now;
        }
        if (now - last_seen_ < least && now - first_seen_ < longest_wait) {
            return false;
        }
        first_seen_ = now;
        return true;
    }

    // For a poster that is this very thread, and has had other work until now.
    void note_other_work(Time now) { last_seen_ = now; }

private:
    static constexpr Duration longest_wait = std::chrono::milliseconds(1);

    uint64_t seen_posts_ = 0;
    Time first_seen_; // When posts were seen to go on,
    Time last_seen_;  // and when the latest was.
};

// Used under its queue's lock. Never throws.
class Burst {
public:
    // Comes before `add` if no op is waiting to leave.
    void begin_waiting(Time now)
    {
        if (now - since_ >= pause) {
            end(0, now);
        }
        since_ = now;
    }
    void add() { ++length_; }

    [[nodiscard]] Time since() const { return since_; }
    void note_submission(Time now) { since_ = now; }

    // The poster has called progress or flush, or has paused, with so many ops yet to leave.
    void end(uint64_t waiting, Time now)
    {
        if (length_ > 1) {
            const bool late = now - since_ >= pause + static_cast<int64_t>(waiting) * slow_post;
            late_score_ = std::clamp(late_score_ + (late ? late_weight : -1), 0, 4 * late_weight);
        }
        last_length_ = length_ == 0 ? last_length_ : length_;
        length_ = 0;
    }

    [[nodiscard]] uint64_t length() const { return length_; }
    [[nodiscard]] bool has_ended() const { return length_ == 0; }
    // Programs repeat themselves, so such a burst is likely to be complete.
    [[nodiscard]] bool is_as_long_as_the_last() const { return length_ == last_length_; }

    // Whether the program does something else after posting, and calls progress late or never.
    [[nodiscard]] bool progress_comes_late() const { return late_score_ > late_weight; }
    [[nodiscard]] bool is_urgent() const { return progress_comes_late() && length_ <= urgent_ops; }

private:
    // The first ops of such a program's bursts leave one by one. The progress thread sends the rest
    // in less time than UCX's own transport takes to post this many.
    static constexpr uint64_t urgent_ops = 8;
    static constexpr Duration slow_post = std::chrono::microseconds(5);

    // One late burst among prompt ones is an interrupt, not a habit.
    static constexpr int late_weight = 4;

    uint64_t length_ = 0;
    Time since_; // When the oldest waiting op was posted, or else the last ones left.
    uint64_t last_length_ = 1;
    int late_score_ = late_weight + 1;
};

} // namespace ipcx::copy
