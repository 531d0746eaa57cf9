// Observes how the program posts, so that the queue can guess whether more ops are about to come. A
// burst is a series of ops that the program posts without a pause. A wrong guess costs only speed.
#pragma once

#include "util/clock.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace ipcx::copy {

// A gap this long between two posts ends a burst.
inline constexpr Duration pause = std::chrono::microseconds(20);
// The longest time for which a burst that goes on may put off the queue's other work.
inline constexpr Duration longest_wait = std::chrono::milliseconds(1);

// Tells a thread that advances the queue, called the observer, that the posting thread has paused.
// The observer watches a count of posts, so that the posting call need not read the clock.
class PauseDetector {
public:
    // Returns true if `posts`, which only ever rises, has not changed for the time `least`. While
    // the posting goes on, an observer that calls more often than once in `longest_wait` also gets
    // true once in that time.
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

    // Restarts the pause. An observer that is itself the posting thread calls this function after
    // other work, which would otherwise pass for a pause.
    void note_other_work(Time now) { last_seen_ = now; }

private:
    uint64_t seen_posts_ = 0;
    // When the observer first saw the current series of posts, or last answered true.
    Time first_seen_;
    // When the observer last saw the count of posts change.
    Time last_seen_;
};

// Measures the current burst, and learns from earlier ones whether the program calls progress soon
// after posting. The class is used under its queue's lock, and never throws.
class Burst {
public:
    // Starts the clock for the oldest waiting op, and ends the previous burst if there was a pause.
    // If no op is waiting, this function must be called before `add`.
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

    // Ends the burst, because the program has called progress or flush, or has paused. `waiting` is
    // the number of ops that have not been submitted.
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
    // Whether the burst has reached the length of the previous burst. Programs repeat themselves,
    // so such a burst is likely to be complete.
    [[nodiscard]] bool is_as_long_as_the_last() const { return length_ == last_length_; }

    // Whether the program does something else after posting, and calls progress late or never.
    [[nodiscard]] bool progress_comes_late() const { return late_score_ > late_weight; }
    // Whether the op that was just posted should be submitted in its posting call.
    [[nodiscard]] bool is_urgent() const { return progress_comes_late() && length_ <= urgent_ops; }

private:
    // If the program calls progress late, this many ops at the start of each burst are submitted in
    // their posting calls. The later ops are left to the progress thread, whose delay is shorter
    // than the time that UCX's built-in cuda_ipc takes to post this many ops.
    static constexpr uint64_t urgent_ops = 8;
    // The time that is allowed for posting each waiting op before a burst's end counts as late.
    static constexpr Duration slow_post = std::chrono::microseconds(5);

    // A burst that ends late adds this much to `late_score_`, and a prompt burst subtracts one. A
    // single late burst among prompt ones is an interruption, and must not count as a habit.
    static constexpr int late_weight = 4;

    uint64_t length_ = 0;
    // When the oldest waiting op was posted or, if that is later, when ops were last submitted.
    Time since_;
    uint64_t last_length_ = 1;
    int late_score_ = late_weight + 1;
};

} // namespace ipcx::copy
