// The pools that this process has imported: each once, however many of its allocations are mapped.
#pragma once

#include "cuda/pool_import.h"
#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

namespace ipcx::importer {

// Owns the imported pools, together with the mappings that lie in them. For any thread; `map`
// throws if the exporter or the driver refuses.
class Pools {
public:
    // An unused import keeps the memory of a pool that its exporter destroys, and nothing reports
    // that. So it stays only long enough for the next allocation of a busy loop.
    static constexpr Duration linger = std::chrono::milliseconds(250);

    // The caller makes sure that no other mapping has this allocation's addresses.
    std::unique_ptr<Mapping> map(ExporterClient& exporter, const PackedRkey& key);

    // Destroys the imports that have been unused for `idle`. Returns when to call again.
    Time sweep(Duration idle) noexcept;

private:
    // Its lock keeps a pool's import and destruction apart.
    struct Slot {
        Mutex mutex{LockRank::pool_slot};
        std::shared_ptr<cuda::ImportedPool> pool IPCX_GUARDED_BY(mutex);
        std::optional<Time> unused_since IPCX_GUARDED_BY(mutex);
    };
    using Name = std::pair<channel::Identity, uint64_t>;

    std::shared_ptr<Slot> slot_for(const PackedRkey& key);

    Mutex mutex_{LockRank::pools};
    std::map<Name, std::shared_ptr<Slot>> slots_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
