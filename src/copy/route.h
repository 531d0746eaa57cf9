// Which engines can carry a transfer. Only transfers with one route share a batch.
#pragma once

#include "copy/local_memory.h"

namespace ipcx::copy {

enum class Engine : uint8_t { kernel, driver, bounce, proxy };

inline const char* name_of(Engine engine)
{
    constexpr std::array names{"kernel", "driver", "bounce", "proxy"};
    return names[static_cast<size_t>(engine)];
}

enum class Path : uint8_t {
    small,     // Within a GPU: the kernel, or the bounce.
    bulk,      // The same, apart, so that small transfers do not wait behind large ones.
    other_gpu, // Small transfers that leave the GPU: the kernel, or the driver.
    pinned,    // The same, where one side is pinned host memory.
    driver,
    proxy, // The memory's owner makes the copy.
};

inline constexpr uint64_t least_bulk = uint64_t{4} << 20;
inline constexpr uint8_t host_link = 16; // Those before it lead to GPUs.
inline constexpr unsigned link_count = host_link + 1;

struct Route {
    Path path;
    uint8_t link; // The driver's copies to different GPUs run side by side.

    [[nodiscard]] bool can_share_batch(Route other) const
    {
        return path == other.path && (path != Path::driver || link == other.link);
    }

    [[nodiscard]] bool is_within_gpu() const { return path == Path::small || path == Path::bulk; }
};

// A transfer's other buffer, which is GPU memory, as the context that makes the copy sees it.
struct OtherSide {
    bool kernel_can_use;
    bool is_on_same_gpu;
    unsigned gpu_number;
};

// `forced` is the engine that the user insists on.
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
