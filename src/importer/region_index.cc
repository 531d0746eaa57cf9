#include "importer/region_index.h"

namespace ipcx::importer {

RegionIndex::RegionIndex(const RegionPtr& region)
{
    for (uint32_t index = 0; index < region->chunk_count(); ++index) {
        entries_.emplace(Place{region->exporter(), region->chunk(index).span.start},
                         Entry{region, index});
    }
}

void RegionIndex::erase(const CachedRegion& region)
{
    for (size_t index = 0; index < region.chunk_count(); ++index) {
        auto [entry, end] = at(region.exporter(), region.chunk(index).span.start);
        while (entry != end) {
            entry = entry->second.region.get() == &region ? erase(entry) : std::next(entry);
        }
    }
}

const RegionPtr* RegionIndex::find(const PackedRkey& key) const
{
    const Place place{key.exporter, key.token.span.start};
    for (auto entry = entries_.lower_bound(place);
         entry != entries_.end() && !(place < entry->first); ++entry) {
        const auto& [region, index] = entry->second;
        if (!region->is_superseded_ && region->serves(key, index)) {
            return &region;
        }
    }
    return nullptr;
}

RegionIndex::Range RegionIndex::at(const channel::Identity& exporter, uint64_t address)
{
    const auto [first, end] = entries_.equal_range({exporter, address});
    return {first, end};
}

RegionIndex::Range RegionIndex::overlapping(const channel::Identity& exporter, Span span)
{
    return {first_overlapping(exporter, span), entries_.lower_bound({exporter, span.end()})};
}

RegionIndex::Range RegionIndex::all_of(const channel::Identity& exporter)
{
    return {entries_.lower_bound({exporter, 0}), entries_.upper_bound({exporter, UINT64_MAX})};
}

RegionIndex::Iterator RegionIndex::first_overlapping(const channel::Identity& exporter, Span span)
{
    const auto entry = entries_.lower_bound({exporter, span.start});
    if (entry != entries_.begin()) {
        const auto& [place, before] = *std::prev(entry);
        if (place.first == exporter && before.chunk().span.overlaps(span)) {
            return entries_.lower_bound(place);
        }
    }
    return entry;
}

} // namespace ipcx::importer
