// Decides which engines can carry a transfer. An engine is one of ipcx's ways of making copies. The
// term "copy engines" means something else, namely the GPU's DMA hardware.
#pragma once

#include "copy/local_memory.h"

namespace ipcx::copy {

// The ways of making a copy:
// - `kernel` launches ipcx's copy kernel, once for a whole batch.
// - `driver` calls the driver's own copy functions.
// - `bounce` has the GPU's copy engines copy through a buffer in pinned host memory.
// - `proxy` asks the process that owns the remote memory.
enum class Engine : uint8_t { kernel, driver, bounce, proxy };

inline const char* name_of(Engine engine)
{
    constexpr std::array names{"kernel", "driver", "bounce", "proxy"};
    return names[static_cast<size_t>(engine)];
}

// Classes of transfers, each with the engines that can carry it.
enum class Path : uint8_t {
    // A transfer within a GPU that is shorter than `least_bulk`. The kernel or the bounce engine
    // copies it.
    small,
    // A transfer within a GPU of at least `least_bulk` bytes. The kernel or the bounce engine
    // copies it. The kernel uses separate streams for it, so that small transfers do not wait
    // behind large ones.
    bulk,
    // A transfer that leaves the GPU and is shorter than `least_bulk`. The kernel or the driver
    // copies it.
    other_gpu,
    // A transfer between a GPU and pinned host memory that is shorter than `least_bulk`. The kernel
    // or the driver copies it.
    pinned,
    // A transfer that is left to the driver, such as a large one that leaves the GPU.
    driver,
    // A transfer that the owner of the remote memory copies.
    proxy,
};

inline constexpr uint64_t least_bulk = uint64_t{4} << 20;
// A link is the connection between a GPU and the other end of a transfer. This constant is the
// Route::link of transfers to and from host memory. The lower numbers stand for GPUs.
inline constexpr uint8_t host_link = 16;
inline constexpr unsigned link_count = host_link + 1;

// Says how a transfer travels, and therefore with which other transfers it can share a batch.
struct Route {
    Path path;
    // Stands for the GPU at the other end, or for the host. Each link has its own stream for driver
    // copies, so that copies to different GPUs run in parallel.
    uint8_t link;

    [[nodiscard]] bool can_share_batch(Route other) const
    {
        return path == other.path && (path != Path::driver || link == other.link);
    }

    [[nodiscard]] bool is_within_gpu() const { return path == Path::small || path == Path::bulk; }
};

// Describes the second buffer of a transfer, which is GPU memory, as seen from the context that
// makes the copy. A LocalRange describes the first buffer. The first buffer is the one in this
// process's host memory if there is one, and otherwise the local buffer.
struct OtherSide {
    bool kernel_can_use;
    bool is_on_same_gpu;
    unsigned gpu_number;
};

// Chooses the route of a transfer that needs no proxy. `has_kernel` says whether the copy kernel is
// loaded in the context that makes the copy. `forced` is the engine that the user insists on, if
// any.
inline Route choose_route(const LocalRange& local, OtherSide remote, uint64_t length,
                          bool has_kernel, std::optional<Engine> forced)
{
    const bool is_host_memory = !local.context;
    const auto link =
        is_host_memory ? host_link : static_cast<uint8_t>(remote.gpu_number % host_link);
    if (!local.kernel_can_use || !remote.kernel_can_use || forced == Engine::driver ||
        (forced == Engine::bounce ? is_host_memory : !has_kernel)) {
        return {Path::driver, link};
    }
    if ((remote.is_on_same_gpu && !local.is_on_host) || forced == Engine::bounce) {
        return {length < least_bulk ? Path::small : Path::bulk, link};
    }
    if (length >= least_bulk) {
        return {Path::driver, link};
    }
    return {is_host_memory ? Path::pinned : Path::other_gpu, link};
}

// The engine that copies for `route` if the kernel does not.
inline Engine copy_engine_for(Route route)
{
    return route.is_within_gpu() ? Engine::bounce : Engine::driver;
}

// Whether an EngineSelector chooses the engine for `route`. `forced` is the engine that the user
// insists on, if any.
inline bool uses_selector(Route route, std::optional<Engine> forced)
{
    return !forced && route.path != Path::driver;
}

} // namespace ipcx::copy
