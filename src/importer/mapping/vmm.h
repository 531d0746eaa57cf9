// Each reservation of an exporter's has its like here, in which a chunk is mapped once, at the same
// offset, however many keys cover it.
#pragma once

#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

namespace ipcx::importer {

class Mirror;

// For any thread.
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
