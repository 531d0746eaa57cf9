// Maps a peer's VMM chunks.
//
// For each address range that an exporter has reserved with cuMemAddressReserve, this process
// reserves a range of the same size, called a "mirror". A chunk is mapped once in the mirror, at
// the offset that it has in the exporter's range, however many keys cover it.
#pragma once

#include "importer/exporter_client.h"
#include "importer/mapping/mapping.h"
#include "util/mutex.h"

namespace ipcx::importer {

class Mirror;

// Finds or makes the mirror for a key, and maps the key's chunks in it. This class does not own the
// mirrors: each one lives while a chunk is mapped in it. Any thread may call `map`.
class Reservations {
public:
    // Maps those of the chunks that are not mapped yet, and returns a mapping of all of them. The
    // caller makes sure that nobody else is importing these chunks. Throws if the exporter or the
    // driver refuses. `check` is called before each chunk is mapped, and ends the work by throwing.
    std::unique_ptr<Mapping> map(ExporterClient& exporter, const PackedRkey& key,
                                 const std::vector<Chunk>& chunks,
                                 const std::function<void()>& check);

private:
    // Names an exporter's reservation by the exporter, the start address and the length.
    using Name = std::tuple<channel::Identity, uint64_t, uint64_t>;

    std::shared_ptr<Mirror> mirror_for(const PackedRkey& key, bool anew);

    Mutex mutex_{LockRank::reservations};
    std::map<Name, std::weak_ptr<Mirror>> mirrors_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
