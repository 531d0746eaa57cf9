// For each reservation of an exporter's there is one here, in which a chunk is mapped once, at the
// same offset, however many keys cover it.
#pragma once

#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

namespace ipcx::importer {

class Mirror;

// Only finds them: the chunks that are mapped in a reservation own it. For any thread; `map` throws
// if the exporter or the driver refuses.
class Reservations {
public:
    // The caller makes sure that nobody else is importing these chunks.
    std::unique_ptr<Mapping> map(ExporterClient& exporter, const PackedRkey& key,
                                 const std::vector<Chunk>& chunks);

private:
    using Name = std::tuple<channel::Identity, uint64_t, uint64_t>;

    std::shared_ptr<Mirror> mirror_for(const PackedRkey& key, bool anew);

    Mutex mutex_{LockRank::reservations};
    std::map<Name, std::weak_ptr<Mirror>> mirrors_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
