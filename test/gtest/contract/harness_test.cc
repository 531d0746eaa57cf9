// Every other test's verdict passes through run_ranks, so it must lose none.
#include "gtest/contract/contract.h"

#include <gtest/gtest-spi.h>

#include <csignal>
#include <thread>

namespace ipcx::test {
namespace {

// What the run would have added to this test. Only this thread's results are intercepted, and the
// ranks inherit that, so they report from another.
std::string verdicts(int count, const RunOptions& options, const RankBody& body)
{
    testing::TestPartResultArray results;
    {
        const testing::ScopedFakeTestPartResultReporter reporter(&results);
        run_ranks(count, options, body);
    }
    std::string text;
    for (int i = 0; i < results.size(); ++i) {
        const testing::TestPartResult& result = results.GetTestPartResult(i);
        text += (result.skipped() ? "[skip] " : "[failure] ") + std::string(result.message());
    }
    return text;
}

bool contains(const std::string& text, const char* part)
{
    return text.find(part) != std::string::npos;
}

TEST(Harness, ReportsAFailureAndTheRanksOutput)
{
    testing::internal::CaptureStdout();
    const std::string text = verdicts(2, {}, [](Rank& rank) {
        std::cerr << "said by " << rank.index();
        std::thread([&] { EXPECT_EQ(rank.index(), 0) << "the \"reason\""; }).join();
    });
    EXPECT_PRED2(contains, testing::internal::GetCapturedStdout(), "said by 1");
    EXPECT_PRED2(contains, text, "rank 1: Expected equality");
    EXPECT_PRED2(contains, text, "the \"reason\"");
    EXPECT_FALSE(contains(text, "rank 0"));
}

TEST(Harness, ReportsOnlyTheCauseWhenARankEndsEarly)
{
    const auto ending_by = [](const std::function<void()>& end) {
        return verdicts(2, {}, [&](Rank& rank) {
            if (rank.index() == 1) {
                end();
            }
            rank.barrier();
        });
    };
    EXPECT_EQ(ending_by([] { skip_test("no such thing"); }), "[skip] no such thing");
    EXPECT_EQ(ending_by([] { throw std::runtime_error("thrown"); }),
              "[failure] Failed\nrank 1: thrown");
    EXPECT_EQ(ending_by([] { _exit(3); }),
              "[failure] Failed\nrank 1 unexpectedly exited with status 3");
    EXPECT_EQ(ending_by([] { raise(SIGKILL); }),
              "[failure] Failed\nrank 1 unexpectedly was ended by signal 9");
}

TEST(Harness, ReportsARankThatHangsOrSurvives)
{
    EXPECT_PRED2(contains,
                 verdicts(1, {.time_limit = std::chrono::seconds(1)},
                          [](Rank&) { Rank::wait_to_be_killed(); }),
                 "still running at the time limit");
    EXPECT_PRED2(contains, verdicts(1, {.ranks = {{0, {.ending = Ending::killed}}}}, [](Rank&) {}),
                 "unexpectedly exited with status 0");
}

TEST(Harness, StopsAndResumesARank)
{
    run_ranks(2, [](Rank& rank) {
        if (rank.index() == 1) {
            rank.send_bytes(0, rank.receive_bytes(0));
            return;
        }
        rank.stop(1);
        rank.send_bytes(1, Bytes{1, 2, 3});
        EXPECT_FALSE(
            eventually([&] { return rank.has_message(1); }, std::chrono::milliseconds(50)));
        rank.resume(1);
        EXPECT_EQ(rank.receive_bytes(1), (Bytes{1, 2, 3}));
    });
}

} // namespace
} // namespace ipcx::test
