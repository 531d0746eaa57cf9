#include "util/detached.h"

#include "util/log.h"
#include "util/mutex.h"
#include "util/status.h"
#include "util/thread.h"

#include <atomic>

namespace ipcx {
namespace {

std::atomic<unsigned> running{0};
std::atomic<bool> exiting{false};

struct Headway {
    Mutex mutex{LockRank::detached};
    ConditionVariable changed;
    uint64_t steps IPCX_GUARDED_BY(mutex) = 0;
    bool has_ended IPCX_GUARDED_BY(mutex) = false;

    void note_step(bool is_last)
    {
        const Lock lock(mutex);
        ++steps;
        has_ended = is_last;
        changed.notify_all();
    }
};

} // namespace

void forget_detached()
{
    running = 0;
}

void run_detached(const char* name, Duration longest_step,
                  const std::function<void(const StepDone&)>& work)
{
    const auto headway = std::make_shared<Headway>();
    std::thread thread;
    ++running;
    try {
        thread = start_background_thread(name, [name, headway, work] {
            try {
                work([&] { headway->note_step(false); });
            } catch (...) {
                IPCX_LOG(warn, "%s has given up: %s", name, current_error().what());
            }
            --running;
            headway->note_step(true);
        });
    } catch (...) {
        --running;
        work([] {});
        return;
    }

    Lock lock(headway->mutex);
    while (!headway->has_ended) {
        const uint64_t steps = headway->steps;
        if (!headway->changed.wait_until(
                lock, Clock::now() + longest_step,
                [&]() IPCX_REQUIRES(headway->mutex) { return headway->steps != steps; })) {
            thread.detach();
            return;
        }
    }
    thread.join();
}

bool is_exiting()
{
    return exiting;
}

void await_detached(Duration limit)
{
    exiting = true;
    for (const Time deadline = Clock::now() + limit; running != 0 && Clock::now() < deadline;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

} // namespace ipcx
