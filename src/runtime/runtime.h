// The state that all memory domains and workers of one UCX share, and what becomes of it at a fork
// and at exit.
#pragma once

#include "proxy/proxies.h"
#include "runtime/settings.h"

namespace ipcx {

// Makes one transport out of ipcx's parts: those that share memory, and those that copy it. A
// runtime lives from the opening of ipcx's first memory domain to the closing of its last, and
// keeps the settings of the first. It owns the control channel, the cache of mappings and the
// proxies (see channel_dispatcher.h). It also owns the progress thread, which moves transfers on in
// the background, and the memory hooks, which report the program's allocations and frees. Any
// thread may use a Runtime.
class Runtime {
public:
    struct Unreference {
        void operator()(Runtime* runtime) const;
    };
    using Handle = std::unique_ptr<Runtime, Unreference>;

    // Returns a reference to the runtime, which the call makes if there is none. It may throw
    // std::bad_alloc.
    static Handle acquire(const Settings& settings);

    // Returns the runtime for a caller that has no memory domain at hand, such as the unpacking of
    // a key. The result is null while no memory domain is open.
    static Runtime* current();

    // To be called whenever an iface is opened. UCP opens a memory domain even where UCX_TLS leaves
    // ipcx out, so whatever costs the process something begins only with the first iface. For that
    // first iface, the runtime calls `hook_memory_calls` to install the memory hooks, and keeps the
    // returned object until the runtime is destroyed.
    void note_iface(std::shared_ptr<void> (*hook_memory_calls)(Runtime&));

    // Does one round of the progress thread's work on the caller's thread, and advances the copies
    // that this process is making for its peers. The call does nothing while UCX is being opened or
    // closed.
    static void advance_transfers();

    // Calls ChannelDispatcher::make_room, and keeps UCX from closing meanwhile. Returns false if
    // there is no runtime.
    static bool make_room(int device, uint64_t length);

    // Returns the address at which this process maps `remote` through `rkey`. The memory stays
    // mapped for as long as the key lives. A key that has no mapping yet is mapped first.
    static uint64_t lend_pointer(importer::UnpackedRkey& rkey, Span remote);

    // True in a forked child for its parent's runtime, which the child must leave alone.
    [[nodiscard]] bool is_inherited() const { return inherited_; }

    // False in a forked child and once the process is exiting. The memory hooks then do nothing.
    [[nodiscard]] bool follows_memory_calls() const { return follows_memory_calls_; }

    // Returns false if the user has forced a way of copying other than ipcx's copy kernel (see
    // Settings::engine). That kernel is then never loaded.
    [[nodiscard]] bool uses_kernel() const
    {
        return forced_engine.value_or(copy::Engine::kernel) == copy::Engine::kernel;
    }

    // Withdraws the keys of `memh`. The call returns once no process uses a mapping through those
    // keys any more. It waits for the peers for at most `timeout` or 500 ms, whichever is less, and
    // not for a peer that a signal or a debugger has stopped. The call then waits at most `timeout`
    // for the copies that this process itself has in flight through those keys.
    void invalidate(const exporter::Memh& memh) noexcept;

    // Waits for the end of the copies that this process is making within `span` for its peers.
    // Without a `span`, the call does nothing.
    void wait_for_requests(std::optional<Span> span) noexcept;

    const Duration timeout;
    const std::optional<copy::Engine> forced_engine;
    ChannelDispatcher dispatcher;
    copy::Contexts& contexts;
    copy::ProgressThread progress_thread;
    proxy::Proxies proxies;

private:
    Runtime(copy::Contexts& kept, const Settings& settings);
    ~Runtime();

    static void install_process_handlers();
    static void before_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS;
    static void after_fork_in_parent() IPCX_NO_THREAD_SAFETY_ANALYSIS;
    static void after_fork_in_child() IPCX_NO_THREAD_SAFETY_ANALYSIS;
    static void at_exit(int status, void* unused);

    std::atomic<bool> follows_memory_calls_{true};
    std::once_flag first_iface_;
    std::shared_ptr<void> memory_hooks_;
    size_t users_ = 0;
    bool inherited_ = false;
};

} // namespace ipcx
