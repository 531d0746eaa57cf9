// Copies between this process's memory and a slot (see slots.h).
#pragma once

#include "proxy/dependencies.h"
#include "proxy/host_copier.h"

namespace ipcx::proxy {

// Makes the copies into and out of a slot without waiting for them. The copies go through an
// ordinary copy::OpQueue, which no background thread moves on, so the caller has to call `poll`.
//
// A SlotCopier owns the queue, and creates it on first use. One thread at a time may use a
// SlotCopier.
class SlotCopier {
public:
    explicit SlotCopier(const ProxyDependencies& dependencies) : dependencies_(dependencies) {}
    SlotCopier(const SlotCopier&) = delete;
    SlotCopier& operator=(const SlotCopier&) = delete;
    ~SlotCopier();

    // Starts one copy for each part. The copies take effect in order. The copies of the previous
    // `start` must have ended. If this function throws, it has started no copy.
    void start(Way way, std::span<const Staged> parts, importer::UnpackedRkey& slot);

    // Cancels the copies that have not begun. `poll` does not report a cancelled copy as a failure.
    void cancel() noexcept;

    // Moves the copies on. Returns nothing while a copy is running, and afterwards the status with
    // which the copies have ended.
    std::optional<Status> poll() noexcept;

private:
    const ProxyDependencies& dependencies_;
    std::vector<copy::Iov> iov_;
    copy::Endpoint endpoint_;
    std::optional<copy::OpQueue> queue_;
};

} // namespace ipcx::proxy
