// Which lane a transfer takes. Lanes do not wait for each other.
#pragma once

#include "copy/local_memory.h"
#include "copy/transfer.h"

namespace ipcx::copy {

enum class Path : uint8_t {
    small,     // Within a GPU: the kernel, or the bounce.
    bulk,      // The same, apart, so that small transfers do not wait behind large ones.
    other_gpu, // Small transfers between two GPUs: the kernel, or the driver.
    driver,
};

struct Route {
    Path path = Path::driver;
    uint8_t link = 0; // Copies to different GPUs can run side by side.

    bool operator==(const Route&) const = default;
};

inline constexpr uint64_t least_bulk = uint64_t{4} << 20;
inline constexpr uint64_t least_driver_copy_between_gpus = uint64_t{256} << 10;
inline constexpr uint8_t link_count = 8;

// `forced` is the engine that the user insists on.
inline Route choose_route(const LocalRange& local, const memory::Lease& lease,
                          const memory::View& view, uint64_t length, bool has_kernel,
                          std::optional<Engine> forced)
{
    const bool same_gpu = lease.owning_device() == local.context.device;
    const auto link = static_cast<uint8_t>(
        (lease.owning_device() != cuda::no_device ? lease.owning_device() : lease.gpu()[0]) %
        link_count);
    const bool reachable =
        local.kernel_can_use && (!view.context || view.context->id == local.context.id);

    if (!reachable || forced == Engine::driver || (!has_kernel && forced != Engine::bounce)) {
        return {Path::driver, link};
    }
    if (same_gpu || forced == Engine::bounce) {
        return {length < least_bulk ? Path::small : Path::bulk, 0};
    }
    const uint64_t limit = forced == Engine::kernel ? least_bulk : least_driver_copy_between_gpus;
    return {length < limit ? Path::other_gpu : Path::driver, link};
}

} // namespace ipcx::copy
