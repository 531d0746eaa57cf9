// What all of a process's memory domains and workers share. It lives from the first memory domain's
// opening to the last one's closing, with the first one's settings.
#pragma once

#include "proxy/proxies.h"
#include "uct/detector.h"
#include "uct/hooks.h"
#include "uct/settings.h"

namespace ipcx::uct {

// Owns the channel, the cache, the progress thread, the proxies and the memory hooks. For any
// thread; `acquire` throws std::bad_alloc.
class Runtime {
public:
    struct Release {
        void operator()(Runtime* runtime) const;
    };
    using Handle = std::unique_ptr<Runtime, Release>;

    static Handle acquire(const Settings& settings);

    // Null while no memory domain is open. Keys are unpacked with none at hand.
    static Runtime* current();

    // UCP opens a memory domain even where UCX_TLS leaves ipcx out, and an iface only where it does
    // not. So whatever costs the process something begins here.
    void note_iface();

    // Does the progress thread's work once, unless UCX is being opened or closed.
    static void advance_transfers();

    // ChannelDispatcher::make_room, for a caller that nothing else keeps UCX from closing under.
    static bool make_room(int device, uint64_t length);

    // See UnpackedRkey::lend_pointer. Maps the key first if that was left for later.
    static uint64_t lend_pointer(importer::UnpackedRkey& rkey, Span remote);

    // In a forked child, what the parent had is left alone.
    [[nodiscard]] bool is_inherited() const { return inherited_; }

    [[nodiscard]] bool uses_kernel() const
    {
        return forced_engine.value_or(copy::Engine::kernel) == copy::Engine::kernel;
    }

    // Returns once nobody uses a mapping through the memh's keys any more, or the time is up.
    void invalidate(const exporter::Memh& memh) noexcept;

    // Returns once the copies have ended that this process is making in that memory for peers.
    void wait_for_requests(std::optional<Span> span) noexcept;

    const Duration timeout;
    const std::optional<copy::Engine> forced_engine;
    ChannelDispatcher dispatcher;
    copy::Contexts& contexts;
    copy::ProgressThread progress_thread;
    proxy::Proxies proxies;
    MemoryTypeDetector detector;

private:
    Runtime(copy::Contexts& kept, const Settings& settings);
    ~Runtime();

    static void install_process_handlers();
    static void before_fork() IPCX_NO_THREAD_SAFETY_ANALYSIS;
    static void after_fork_in_parent() IPCX_NO_THREAD_SAFETY_ANALYSIS;
    static void after_fork_in_child() IPCX_NO_THREAD_SAFETY_ANALYSIS;
    static void at_exit(int status, void* unused);

    std::once_flag first_iface_;
    std::optional<MemoryHooks> hooks_;
    size_t users_ = 0;
    bool inherited_ = false;
};

} // namespace ipcx::uct
