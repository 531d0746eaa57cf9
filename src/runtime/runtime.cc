#include "runtime/runtime.h"

#include "cuda/pool_import.h"
#include "runtime/stats.h"
#include "util/counters.h"
#include "util/mutex.h"
#include "util/task.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <cstdlib>

namespace ipcx {
namespace {

// None of this has a destructor, so exit runs no driver call, and threads may go on using it.
Mutex process_mutex{LockRank::process};
std::atomic<Runtime*> running{nullptr};
std::atomic<bool> prints_stats{false};

copy::Contexts* kept_contexts = nullptr; // Outlives UCX's closing.

// In a process with threads, Linux takes some 20 ms to enlarge the table of descriptors. That would
// fall on a job's first transfer, which opens the control channel.
void enlarge_descriptor_table()
{
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const auto last = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1024)) - 1;
    try {
        run_in_pool([last] {
            const Descriptor any(eventfd(0, EFD_CLOEXEC));
            const Descriptor high(fcntl(any.get(), F_DUPFD_CLOEXEC, last));
        });
    } catch (...) {
        IPCX_LOG(debug, "the first transfer may be slower: %s", current_error().what());
    }
}

static_assert(std::is_trivially_destructible_v<Mutex>);

} // namespace

Runtime::Runtime(copy::Contexts& kept, const Settings& settings)
    : timeout(settings.dispatcher.channel.timeout), forced_engine(settings.engine),
      dispatcher(settings.dispatcher), contexts(kept), progress_thread(timeout),
      proxies(
          {dispatcher.channel, dispatcher.exporter, dispatcher.importer, contexts, forced_engine})
{
    dispatcher.proxies = &proxies;
}

Runtime::~Runtime()
{
    dispatcher.importer.stop(Time::max());
    proxies.stop(Time::max());
    dispatcher.channel.stop(); // Its thread calls the proxies.
}

void Runtime::note_iface(std::shared_ptr<void> (*hook_memory_calls)(Runtime&))
{
    std::call_once(first_iface_, [&] {
        enlarge_descriptor_table();
        memory_hooks_ = hook_memory_calls(*this);
    });
}

void Runtime::advance_transfers()
{
    if (process_mutex.try_lock()) {
        const Lock lock(process_mutex, std::adopt_lock);
        if (Runtime* const runtime = running) {
            runtime->progress_thread.advance_queues();
            runtime->proxies.servers().advance(proxy::Server::Effort::finish);
        }
    }
}

bool Runtime::make_room(int device, uint64_t length)
{
    const Lock lock(process_mutex);
    Runtime* const runtime = running;
    return runtime != nullptr && runtime->dispatcher.make_room(device, length);
}

void Runtime::invalidate(const exporter::Memh& memh) noexcept
{
    dispatcher.exporter.invalidate(memh);
    dispatcher.importer.cache().invalidate_own(memh.id());
}

void Runtime::wait_for_requests(std::optional<Span> span) noexcept
{
    if (span) {
        const proxy::Servers::Exclusion exclusion(proxies.servers(), *span);
    }
}

Runtime::Handle Runtime::acquire(const Settings& settings)
{
    static std::once_flag first;
    std::call_once(first, install_process_handlers);

    const Lock lock(process_mutex);
    if (kept_contexts == nullptr) {
        kept_contexts = new copy::Contexts;
    }
    if (running == nullptr) {
        running = new Runtime(*kept_contexts, settings);
    }
    prints_stats = prints_stats || settings.stats;
    ++running.load()->users_;
    return Handle(running);
}

void Runtime::Unreference::operator()(Runtime* runtime) const
{
    const Lock lock(process_mutex);
    if (!runtime->inherited_ && --runtime->users_ == 0) {
        running = nullptr;
        delete runtime;
    }
}

Runtime* Runtime::current()
{
    return running.load(std::memory_order_acquire);
}

uint64_t Runtime::lend_pointer(importer::UnpackedRkey& rkey, Span remote)
{
    importer::RkeyHandle best = rkey.best_for(remote);
    if (Runtime* const runtime = current(); runtime != nullptr && !best->is_final_for(remote)) {
        runtime->dispatcher.importer.map_late(rkey, rkey.choose_context());
        best = rkey.best_for(remote);
    }
    if (best.get() != &rkey) {
        rkey.successors().keep_for_good(*best);
    }
    return best->lend_pointer(remote,
                              importer::context_for_import(cuda::no_device, rkey.owning_device()));
}

void Runtime::install_process_handlers()
{
    add_counters_to_vfs();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    // Registered after the driver's own, so it runs before the driver shuts down.
    on_exit(at_exit, nullptr);
}

void Runtime::before_fork()
{
    process_mutex.lock();
    if (Runtime* runtime = running) {
        runtime->dispatcher.importer.before_fork();
        runtime->dispatcher.channel.before_fork();
    }
}

void Runtime::after_fork_in_parent()
{
    if (Runtime* runtime = running) {
        runtime->dispatcher.channel.after_fork_in_parent();
        runtime->dispatcher.importer.after_fork();
    }
    process_mutex.unlock();
}

void Runtime::after_fork_in_child()
{
    if (Runtime* runtime = running.exchange(nullptr)) {
        runtime->inherited_ = true;
        runtime->follows_memory_calls_ = false;
        runtime->proxies.servers().after_fork_in_child();
        runtime->dispatcher.channel.after_fork_in_child();
        runtime->dispatcher.importer.after_fork();
    }
    cuda::forget_pool_imports_in_child();
    kept_contexts = nullptr;
    prints_stats = false;
    for (std::atomic<uint64_t>& value : counter_values) {
        value = 0;
    }
    process_mutex.unlock();
}

void Runtime::at_exit(int status, void* /*unused*/)
{
    // A thread that holds the lock is opening or closing, and may be waiting for the GPU.
    if (process_mutex.try_lock()) {
        const Lock lock(process_mutex, std::adopt_lock);
        if (Runtime* const runtime = running) {
            runtime->follows_memory_calls_ = false;
            runtime->dispatcher.importer.stop(Clock::now() + runtime->timeout);
            runtime->proxies.stop(Clock::now() + runtime->timeout);
            runtime->progress_thread.prepare_exit();
            runtime->dispatcher.prepare_exit(status == 0);
        }
    }
    if (prints_stats) {
        print_counters();
    }
}

} // namespace ipcx
