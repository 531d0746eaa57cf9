// Notices a program that sends each message from a new cudaMalloc buffer. Mapping and closing such
// a buffer costs several times the copy, so its exporter had better put into the receiver's buffer.
#pragma once

#include "cuda/allocation.h"
#include "util/mutex.h"

#include <atomic>
#include <optional>

namespace ipcx::exporter {

// For any thread. `is_better_put` throws if the driver does not answer.
class Turnover {
public:
    // For each of UCP's tries to register a send buffer. Returns whether this is the allocation's
    // first message, and likely to be its last.
    bool is_better_put(uint64_t address);

    // For each key that is packed. With UCP's registration cache, only this shows a second message.
    void note_key(uint64_t allocation_id);

private:
    void follow(const cuda::Allocation& allocation, bool is_new) IPCX_REQUIRES(mutex_);

    Mutex mutex_{LockRank::turnover};
    uint64_t newest_id_ IPCX_GUARDED_BY(mutex_) = 0;
    bool awaits_second_try_ IPCX_GUARDED_BY(mutex_) = false;
    // One allocation at a time is followed until it is freed, sent from again, or old.
    std::optional<cuda::Allocation> followed_ IPCX_GUARDED_BY(mutex_);
    std::atomic<uint64_t> followed_id_{0}; // Spares other keys the lock.
    unsigned keys_ IPCX_GUARDED_BY(mutex_) = 0;
    unsigned age_ IPCX_GUARDED_BY(mutex_) = 0;
    unsigned short_lives_ IPCX_GUARDED_BY(mutex_) = 0; // In a row.
};

} // namespace ipcx::exporter
