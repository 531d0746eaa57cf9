// Background tasks, and the pool of threads that they share.
#include "util/task.h"

#include "gtest/support/threads.h"
#include "gtest/unit/fixture.h"

#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <latch>

namespace ipcx::test {
namespace {

TEST(Tasks, AStepThatBlocksDelaysNoOtherAndTheThreadsEndWithTheTasks)
{
    {
        std::latch is_released(1);
        std::atomic<int> blocked{0};
        std::atomic<int> ticks{0};
        const auto block = [&] {
            ++blocked;
            is_released.wait();
            return Time::max();
        };
        Task ticking([&] {
            ++ticks;
            return Clock::now() + 1ms;
        });
        Task first(block);
        Task second(block);
        for (Task* task : {&ticking, &first, &second}) {
            task->wake();
        }
        EXPECT_TRUE(eventually([&] { return blocked == 2; }));
        const int before = ticks;
        EXPECT_TRUE(eventually([&] { return ticks > before + 3; }));
        EXPECT_EQ(threads_named("ipcx-pool").size(), 3);
        is_released.count_down();
    }
    EXPECT_TRUE(eventually([] { return threads_named("ipcx-pool").size() == 0; }));
}

TEST(Tasks, AWakeDuringAStepBringsAnotherStepButNoneAfterTheStop)
{
    std::latch is_released(1);
    std::atomic<int> steps{0};
    Task task([&] {
        ++steps;
        is_released.wait();
        return Time::max();
    });
    task.wake();
    EXPECT_TRUE(eventually([&] { return steps == 1; }));
    task.wake();
    EXPECT_EQ(threads_named("ipcx-pool").size(), 1);
    is_released.count_down();
    EXPECT_TRUE(eventually([&] { return steps == 2; }));
    task.stop(Time::max());
    EXPECT_THROW(task.wake(), Error);
    EXPECT_EQ(steps, 2);
}

TEST(Tasks, AForkedChildHasAPoolOfItsOwn)
{
#ifdef __SANITIZE_THREAD__
    GTEST_SKIP() << "ThreadSanitizer allows no new thread after a fork";
#endif
    std::promise<void> has_run;
    Task idle([&] {
        has_run.set_value();
        return Time::max();
    });
    idle.wake();
    has_run.get_future().wait();
    std::this_thread::sleep_for(50ms); // Its thread is then asleep, and counts as idle.
    const pid_t child = fork();
    if (child == 0) {
        alarm(10);
        run_in_pool([] { _exit(0); });
        pause();
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
}

} // namespace
} // namespace ipcx::test
