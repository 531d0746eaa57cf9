// Finds the mapped region that can serve a key, by the exporter's addresses.
#pragma once

#include "importer/cached_region.h"

#include <map>

namespace ipcx::importer {

// Answers which mapped chunks lie at given addresses of an exporter. The index has one entry for
// each chunk of each region. Entries at one place are the same chunk in several regions, and
// entries at different places do not overlap. RegionTable uses its index only under its lock.
class RegionIndex {
public:
    // One chunk of one region.
    struct Entry {
        RegionPtr region;
        uint32_t index = 0; // The chunk's position within the region.

        [[nodiscard]] const Chunk& chunk() const { return region->chunk(index); }
    };

    // An exporter, and the address in that exporter at which a chunk begins.
    using Place = std::pair<channel::Identity, uint64_t>;
    using Iterator = std::multimap<Place, Entry>::iterator;

    // Consecutive entries, in the order of their addresses.
    struct Range {
        Iterator first;
        Iterator after_last;

        [[nodiscard]] Iterator begin() const { return first; }
        [[nodiscard]] Iterator end() const { return after_last; }
    };

    RegionIndex() = default;

    // Makes an index of one region. This constructor is the only member that allocates, so a caller
    // can prepare a region's entries first and `merge` them later without any risk of failure.
    explicit RegionIndex(const RegionPtr& region);

    // Moves all entries of `other` into this index.
    void merge(RegionIndex& other) { entries_.merge(other.entries_); }

    // Removes one entry, and returns the entry that follows it.
    Iterator erase(Iterator entry) { return entries_.erase(entry); }

    // Removes every entry of the region.
    void erase(const CachedRegion& region);

    // Returns a region that serves the key (see Region::serves) and that no newer region has
    // superseded, or null if there is none.
    [[nodiscard]] const RegionPtr* find(const PackedRkey& key) const;

    // Returns the entries of the exporter's chunks that begin at `address`.
    Range at(const channel::Identity& exporter, uint64_t address);

    // Returns the entries of the exporter's chunks that overlap `span`.
    Range overlapping(const channel::Identity& exporter, Span span);

    // Returns the entries of all of the exporter's chunks.
    Range all_of(const channel::Identity& exporter);

private:
    Iterator first_overlapping(const channel::Identity& exporter, Span span);

    std::multimap<Place, Entry> entries_;
};

} // namespace ipcx::importer
