#include "util/process_wide.h"

namespace ipcx {
namespace {

thread_local ProcessWide::PerThread own_per_thread;
constinit ProcessWide own_process_wide{[]() -> ProcessWide::PerThread& { return own_per_thread; }};
constinit std::atomic<ProcessWide*> used_process_wide{&own_process_wide};

} // namespace

ProcessWide& process_wide()
{
    return *used_process_wide.load(std::memory_order_relaxed);
}

void share_process_wide(ProcessWide& of_first_instance)
{
    used_process_wide = &of_first_instance;
}

} // namespace ipcx
