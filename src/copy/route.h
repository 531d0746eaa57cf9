// Which engines can carry a transfer. Only transfers with one route share a batch.
#pragma once

#include "copy/local_memory.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::copy {

enum class Engine : uint8_t { kernel, driver, bounce };

inline const char* name_of(Engine engine)
{
    constexpr std::array names{"kernel", "driver", "bounce"};
    return names[static_cast<size_t>(engine)];
}

enum class Path : uint8_t {
    small,     // Within a GPU: the kernel, or the bounce.
    bulk,      // The same, apart, so that small transfers do not wait behind large ones.
    other_gpu, // Small transfers that leave the GPU: the kernel, or the driver.
    driver,
};

inline constexpr uint64_t least_bulk = uint64_t{4} << 20;
inline constexpr unsigned link_count = 16;

struct Route {
    Path path;
    uint8_t link; // The driver's copies to different GPUs run side by side.

    [[nodiscard]] bool can_share_batch(Route other) const
    {
        return path == other.path && (path != Path::driver || link == other.link);
    }

    [[nodiscard]] bool is_within_gpu() const { return path == Path::small || path == Path::bulk; }
};

// `forced` is the engine that the user insists on.
inline Route choose_route(const LocalRange& local, const importer::UnpackedRkey& rkey,
                          const importer::DeviceMapping& device_mapping, uint64_t length,
                          bool has_kernel, std::optional<Engine> forced)
{
    const auto link = static_cast<uint8_t>(rkey.gpu_number() % link_count);
    const bool reachable =
        local.kernel_can_use &&
        (!device_mapping.context || device_mapping.context->id == local.context->id);

    if (!reachable || forced == Engine::driver || (!has_kernel && forced != Engine::bounce)) {
        return {Path::driver, link};
    }
    if ((rkey.owning_device() == local.context->device && !local.is_on_host) ||
        forced == Engine::bounce) {
        return {length < least_bulk ? Path::small : Path::bulk, link};
    }
    return {length < least_bulk ? Path::other_gpu : Path::driver, link};
}

} // namespace ipcx::copy
