// Maps, in the background, the keys whose owner copies for them until then.
//
// Exporting and mapping a VMM chunk takes about a millisecond, which is longer than its owner takes
// to copy it. So only memory that is used again is mapped.
#pragma once

#include "importer/unpacked_rkey.h"
#include "util/service_thread.h"

#include <list>
#include <map>

namespace ipcx::importer {

// Holds the keys that wait, and owns the thread ipcx-map. For any thread; never throws.
class LateMapper {
public:
    // `map` gives a key its successors, or throws.
    explicit LateMapper(std::function<void(UnpackedRkey&)> map);

    // Some transfers of this key are going by proxy. If they use memory again, the key is mapped,
    // also if UCX releases it first: the next message is likely to use the same memory.
    void note_use(UnpackedRkey& rkey) noexcept;

    void stop(Time deadline) noexcept { thread_.stop(deadline); }

private:
    // An exporter's run of chunks, or its allocation: the address and the newest id.
    using Memory = std::tuple<channel::Identity, uint64_t, uint64_t>;

    struct Uses {
        Span covered; // By the buffers so far, with the gaps between them.
        unsigned count = 0;
    };

    struct Waiting {
        RkeyHandle rkey;
        Time due;
    };

    bool is_used_again(const PackedRkey& key) IPCX_REQUIRES(mutex_);
    Time step() noexcept;
    // Returns the pause before the next try.
    Duration try_to_map(UnpackedRkey& rkey) noexcept;

    const std::function<void(UnpackedRkey&)> map_;

    Mutex mutex_{LockRank::late_keys};
    std::map<Memory, Uses> uses_ IPCX_GUARDED_BY(mutex_);
    std::list<Waiting> waiting_ IPCX_GUARDED_BY(mutex_);

    ServiceThread thread_; // Last, because it uses the rest.
};

} // namespace ipcx::importer
