// Sorts the mapped regions by their state, so that the cache can choose which ones to evict.
#pragma once

#include "importer/cached_region.h"

namespace ipcx::importer {

// Tells RegionTable which regions are in each RegionState, and how much memory they map. It has a
// list for each state, with every region of the table in exactly one of the lists, and it never
// allocates. The table uses it only under its lock.
class RegionStates {
public:
    // This class adds the size of each surplus region to `held_back_bytes`, which the table reads
    // without its lock.
    explicit RegionStates(std::atomic<uint64_t>& held_back_bytes)
        : held_back_bytes_(held_back_bytes)
    {
    }

    // Takes a new region, as an active one, out of a list that holds only that region.
    void add(RegionList& only_region);

    // Moves the region to the end of the list for `state`. A closing region cannot change its
    // state.
    void set(CachedRegion& region, RegionState state);

    // Lets go of a region, which must be in the state `closing`.
    void remove(CachedRegion& region);

    // Returns the regions in one state. The region that has been in that state longest comes first.
    [[nodiscard]] const RegionList& in(RegionState state) const
    {
        return lists_[static_cast<size_t>(state)];
    }

    // Returns the lists of all states.
    [[nodiscard]] const std::array<RegionList, 4>& all() const { return lists_; }

    // Returns the total size of the regions in the states `active` and `lru`.
    [[nodiscard]] uint64_t cached_bytes() const { return cached_bytes_; }

private:
    RegionList& list_of(RegionState state) { return lists_[static_cast<size_t>(state)]; }

    std::atomic<uint64_t>& held_back_bytes_;
    std::array<RegionList, 4> lists_;
    uint64_t cached_bytes_ = 0;
};

} // namespace ipcx::importer
