// Copies between this process's memory and a slot, through an ordinary queue that only its caller
// moves on.
#pragma once

#include "proxy/dependencies.h"
#include "proxy/host_copier.h"

namespace ipcx::proxy {

// Owns the queue, from its first use. For one thread at a time.
class SlotCopier {
public:
    explicit SlotCopier(const ProxyDependencies& dependencies) : dependencies_(dependencies) {}
    SlotCopier(const SlotCopier&) = delete;
    SlotCopier& operator=(const SlotCopier&) = delete;
    ~SlotCopier();

    // Starts the copies, which take effect in order. If it throws, it has started none. The earlier
    // copies have ended.
    void start(Way way, std::span<const Staged> parts, importer::UnpackedRkey& slot);

    // The copies that have not begun never will. `poll` does not count that as a failure.
    void cancel() noexcept;

    // Gives nothing while a copy runs, and then says how they have ended.
    std::optional<Status> poll() noexcept;

private:
    const ProxyDependencies& dependencies_;
    std::vector<copy::Iov> iov_;
    copy::Endpoint endpoint_;
    std::optional<copy::OpQueue> queue_;
};

} // namespace ipcx::proxy
