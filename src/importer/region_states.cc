#include "importer/region_states.h"

namespace ipcx::importer {

void RegionStates::add(RegionList& only_region)
{
    CachedRegion& region = *only_region.front();
    region.in_state_ = only_region.begin();
    list_of(RegionState::active).splice(list_of(RegionState::active).end(), only_region);
    cached_bytes_ += region.span().length;
}

void RegionStates::set(CachedRegion& region, RegionState state)
{
    IPCX_ASSERT(region.state_ != RegionState::closing);
    const uint64_t bytes = region.span().length;
    if (region.state_ == RegionState::surplus) {
        held_back_bytes_ -= bytes;
    } else {
        cached_bytes_ -= bytes;
    }
    list_of(state).splice(list_of(state).end(), list_of(region.state_), region.in_state_);
    region.state_ = state;
    if (state == RegionState::surplus) {
        held_back_bytes_ += bytes;
    } else if (state != RegionState::closing) {
        cached_bytes_ += bytes;
    }
}

void RegionStates::remove(CachedRegion& region)
{
    IPCX_ASSERT(region.state_ == RegionState::closing);
    list_of(RegionState::closing).erase(region.in_state_);
}

} // namespace ipcx::importer
