// Maps allocations that lie in a peer's CUDA memory pool.
#pragma once

#include "cuda/pool_import.h"
#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

namespace ipcx::importer {

// Imports each pool of a peer's once, however many of the pool's allocations are mapped. This class
// and the mappings in a pool share the ownership of the imported pool. Any thread may call the
// members.
class Pools {
public:
    // How long an imported pool stays after its last mapping has been closed. The import keeps the
    // pool's memory even if the exporter destroys the pool, and nothing tells this process of that
    // destruction. So an imported pool stays only long enough for the next allocation of a busy
    // loop.
    static constexpr Duration linger = std::chrono::milliseconds(250);

    // Maps the key's allocation, and imports its pool if need be. The caller makes sure that no
    // other mapping has this allocation's addresses. Throws if the exporter or the driver refuses.
    std::unique_ptr<Mapping> map(ExporterClient& exporter, const PackedRkey& key);

    // Destroys the imported pools that have had no mapping for the time `idle`. Returns when to
    // call again.
    Time sweep(Duration idle) noexcept;

private:
    // The entry for one imported pool, which is unrelated to the proxy's slots. The mutex keeps the
    // pool from being imported and destroyed at the same time.
    struct Slot {
        Mutex mutex{LockRank::pool_slot};
        std::shared_ptr<cuda::ImportedPool> pool IPCX_GUARDED_BY(mutex);
        std::optional<Time> unused_since IPCX_GUARDED_BY(mutex);
    };

    // Names a pool by its exporter and by the handle that the pool has in the exporter.
    using Name = std::pair<channel::Identity, uint64_t>;

    std::shared_ptr<Slot> slot_for(const PackedRkey& key);

    Mutex mutex_{LockRank::pools};
    std::map<Name, std::shared_ptr<Slot>> slots_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
