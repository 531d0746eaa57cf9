// The order of ipcx's locks. The sanitizer builds abort when a thread breaks it.
#pragma once

#include "util/assert.h"

#include <bit>
#include <cstdint>

namespace ipcx {

// Names each of ipcx's locks. A thread that holds a lock may wait only for locks that come later in
// this list. The comments in the list name the folders that the locks belong to.
enum class LockRank : uint8_t {
    // interpose
    // `patching` is held while the driver's code is patched. It comes first, because a thread that
    // forks waits for it before taking any other lock.
    patching,
    // uct, interpose and runtime
    module,
    process,
    resource_names,
    workers,
    builtin_estimate,
    endpoints,
    // importer
    // The holder of `late_import` waits for replies, which need `channel_reader`.
    late_import,
    // channel
    // The holder of `channel_reader` calls the layers above the channel.
    channel_reader,
    // copy
    progress_queues,
    op_queue,
    // proxy
    // The locks of the proxy (see proxy/proxies.h) come after `op_queue`, because a worker's queue
    // of transfers (see copy/op_queue.h) holds `op_queue` while it calls the proxy.
    requester,
    server,
    proxy_queue,
    proxies,
    servers,
    slots,
    // copy
    contexts,
    context_state,
    // importer
    late_keys,
    region,
    pools,
    pool_slot,
    reservations,
    mirror,
    deferred_close,
    reclaimer,
    region_table,
    import_failures,
    peer_generations,
    successors,
    // exporter
    memh,
    registrations,
    vmm_ranges,
    subscribers,
    // channel
    failed_peers,
    channel,
    connection,
    held_back,
    // cuda
    pool_pointers,
    aliases,
    gpu_numbers,
    free_gate,

    // util
    threads,
};

// Checks that one lock is taken in the order of LockRank. The members do nothing except in the
// sanitizer builds.
class LockOrder {
public:
    constexpr explicit LockOrder(LockRank rank) : rank_(static_cast<uint8_t>(rank)) {}

    void before_waiting() const
    {
        if (is_checked_build && held >> rank_ != 0) {
            (void)std::fprintf(stderr, "lock order broken: taking LockRank %u under %u\n", rank_,
                               static_cast<unsigned>(std::bit_width(held) - 1));
            std::abort();
        }
    }

    void note_held(bool is_held) const
    {
        if (is_checked_build) {
            held = (held & ~(uint64_t{1} << rank_)) | uint64_t{is_held} << rank_;
        }
    }

private:
    static inline thread_local uint64_t held = 0; // A bit for each rank.

    uint8_t rank_;
};

} // namespace ipcx
