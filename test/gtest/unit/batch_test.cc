// What may share a batch, and when a batch leaves.
#include "gtest/unit/fixture.h"

namespace ipcx::test {
namespace {

using copy::Access;

bool conflict(const Access& one, const Access& other)
{
    const auto to = [](const Access& access) { return Span{access.to, access.length}; };
    const auto from = [](const Access& access) { return Span{access.from, access.length}; };
    return one != other && (to(one).overlaps(to(other)) || to(one).overlaps(from(other)) ||
                            from(one).overlaps(to(other)));
}

TEST(Hazards, AreThoseThatComparingEveryPairFinds)
{
    Dice dice(1);
    copy::Hazards hazards;
    std::array<size_t, 2> answers{};
    for (int round = 0; round < 200; ++round) {
        hazards.clear();
        std::vector<Access> earlier;
        const uint64_t usual = uint64_t{1} << dice.below(20);
        const uint64_t room = usual << (4 + dice.below(12));
        const uint64_t one_in = dice.below(2) == 0 ? 10 : 1000; // How rare the others are.
        for (size_t count = dice.below(300); count != 0; --count) {
            // Whole blocks lie end to end, and a byte more or less makes them overlap.
            const auto place = [&] { return dice.below(room / usual) * usual + dice.below(2); };
            const uint64_t length = dice.below(one_in) == 0 ? 1 + dice.below(40 * usual) : usual;
            Access access{(uint64_t{1} << 63) + place(), place(), static_cast<uint32_t>(length)};
            if (dice.below(one_in) == 0) {
                std::swap(access.to, access.from);
            } else if (dice.below(20) == 0 && !earlier.empty()) {
                access = earlier[dice.below(earlier.size())];
            }
            const bool expected = std::ranges::any_of(
                earlier, [&](const Access& other) { return conflict(access, other); });
            if (round % 2 == 0) {
                ASSERT_EQ(hazards.conflicts(access), expected) << "round " << round;
            }
            ASSERT_EQ(hazards.add(access), expected) << "round " << round;
            earlier.push_back(access);
            ++answers[expected ? 1 : 0];
        }
    }
    EXPECT_GT(std::ranges::min(answers), 1000);
}

// A program, with a clock of its own.
class Poster {
public:
    // Returns how many of them would leave in the posting call.
    unsigned post(unsigned count)
    {
        unsigned at_once = 0;
        for (; count != 0; --count, now_ += 200ns) {
            if (waiting_ == 0) {
                burst_.begin_waiting(now_);
            }
            burst_.add();
            ++waiting_;
            if (burst_.is_urgent() || (burst_.length() == 1 && burst_.is_as_long_as_the_last())) {
                ++at_once;
                submit();
            }
        }
        return at_once;
    }

    void compute() { now_ += 1ms; }

    void progress()
    {
        burst_.end(waiting_, now_);
        submit();
    }

    void post_windows(unsigned count)
    {
        for (; count != 0; --count) {
            post(32);
            progress();
        }
    }

private:
    void submit()
    {
        waiting_ = 0;
        burst_.note_submission(now_);
    }

    copy::Burst burst_;
    uint64_t waiting_ = 0;
    Time now_ = Time() + 1h;
};

TEST(Burst, WindowsGatherAndLoneTransfersLeaveAtOnce)
{
    Poster poster;
    poster.post_windows(1);
    EXPECT_EQ(poster.post(32), 0);
    poster.progress();
    poster.post(1);
    poster.progress();
    for (int put = 0; put < 20; ++put) {
        EXPECT_EQ(poster.post(1), 1);
        put < 10 ? poster.progress() : poster.compute();
    }
    poster.post_windows(1);
    EXPECT_EQ(poster.post(32), 0);
}

TEST(Burst, ShortOnesLeaveAtOnceWhereProgressComesLateAsAHabit)
{
    Poster poster;
    EXPECT_EQ(poster.post(2), 2) << "nothing is known of the program yet";
    poster.progress();
    poster.post_windows(10);
    for (const unsigned at_once : {0, 0, 3, 3}) {
        EXPECT_EQ(poster.post(3), at_once);
        poster.compute();
        poster.progress();
    }
    poster.post_windows(1);
    EXPECT_EQ(poster.post(3), 3) << "one prompt burst ends no habit";
    poster.progress();
    poster.post_windows(20);
    EXPECT_EQ(poster.post(32), 0);
}

TEST(PauseDetector, SeesAPauseAndWaitsForNoPosterForEver)
{
    copy::PauseDetector detector;
    Time now = Time() + 1h;
    uint64_t posts = 0;
    unsigned pauses = 0;
    for (const Time end = now + 3500us; now < end; now += 1us) {
        pauses += detector.has_paused(++posts, now) ? 1 : 0;
    }
    EXPECT_EQ(pauses, 3);
    EXPECT_FALSE(detector.has_paused(posts, now + copy::pause / 2));
    EXPECT_TRUE(detector.has_paused(posts, now + copy::pause));
    EXPECT_FALSE(detector.has_paused(++posts, now + 1s)) << "a new burst";
}

} // namespace
} // namespace ipcx::test
