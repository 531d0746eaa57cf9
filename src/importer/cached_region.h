// A region together with the record that the cache keeps about it.
#pragma once

#include "importer/ack.h"
#include "importer/region.h"

#include <list>

namespace ipcx::importer {

class CachedRegion;

using RegionPtr = std::shared_ptr<CachedRegion>;
using RegionList = std::list<RegionPtr>;

// How far a region has come on its way from being used to being closed.
enum class RegionState : uint8_t {
    // At least one unpacked key is bound to the region.
    active,
    // No key is bound to the region. It stays mapped for later keys, within the cache's limits.
    lru,
    // No key is bound to this legacy region, and the cache's limits leave no room for it. Closing
    // it would wait for the program's kernels, so it stays usable until it is safe to close.
    surplus,
    // Every chunk of the region is invalid.
    closing,
};

// Lets RegionTable move a region between its lists without a search and without allocating. Only
// the table and its parts touch the members that this class adds, and only under the table's lock.
class CachedRegion : public Region {
public:
    using Region::Region;

private:
    friend class CloseQueues;
    friend class RegionIndex;
    friend class RegionStates;
    friend class RegionTable;

    // The region's state, and its position in the list that RegionStates has for that state.
    RegionState state_ = RegionState::active;
    RegionList::iterator in_state_;

    // The queue of CloseQueues that holds the region, and the region's position in that queue.
    // `queue_` is null once the region has left the table.
    RegionList* queue_ = nullptr;
    RegionList::iterator in_queue_;

    // The acknowledgements to send once the region's invalid chunks are closed.
    std::vector<Ack> acks_;
    // The number of unpacked keys that are bound to the region.
    size_t keys_ = 0;
    // True once a newer region has all of this region's chunks.
    bool is_superseded_ = false;
    // True once the exporter would no longer report that it has freed the region's memory.
    bool is_unsubscribed_ = false;
};

} // namespace ipcx::importer
