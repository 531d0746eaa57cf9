#include "memory/region_table.h"

#include "util/counters.h"

#include <algorithm>

namespace ipcx::memory {

RegionTable::Claim::~Claim()
{
    if (held_) {
        const std::lock_guard lock(table_.mutex_);
        std::erase(table_.claims_, this);
        table_.claim_ended_.notify_all();
    }
}

RegionTable::RegionTable(const Settings& settings)
    : max_regions_(
          settings.keeps_unused_mappings ? settings.max_regions.value_or(default_max_regions) : 0),
      max_bytes_(settings.max_bytes.value_or(unlimited))
{
}

bool RegionTable::bind_or_claim(Lease& lease, Claim& claim, Duration timeout)
{
    const Key& key = claim.key_;
    const auto in_the_way = [&](const Claim* other) {
        return other->key_.owner == key.owner && other->key_.grant.span.overlaps(key.grant.span);
    };
    std::unique_lock lock(mutex_);
    std::optional<Time> deadline;
    while (!bind_existing(lease, key)) {
        if (std::ranges::none_of(claims_, in_the_way)) {
            claims_.push_back(&claim);
            claim.held_ = true;
            return false;
        }
        deadline = deadline.value_or(Clock::now() + timeout);
        if (claim_ended_.wait_until(lock, *deadline) == std::cv_status::timeout) {
            throw Error(Status::timed_out, "another thread is still mapping the same memory");
        }
    }
    return true;
}

std::vector<RegionTable::Entry> RegionTable::overlapping(const Key& key)
{
    const std::lock_guard lock(mutex_);
    std::vector<Entry> entries;
    const auto end = index_.lower_bound({key.owner, key.grant.span.end()});
    for (auto entry = first_overlapping(key.owner, key.grant.span); entry != end; ++entry) {
        entries.push_back(entry->second);
    }
    return entries;
}

void RegionTable::publish(Claim& claim, const std::shared_ptr<Region>& region, Lease& lease)
{
    // Allocated first, so that the table never holds half a region.
    Index entries;
    for (uint32_t piece = 0; piece < region->piece_count(); ++piece) {
        entries.emplace(Place{region->owner(), region->item(piece).span.start},
                        Entry{region, piece});
    }
    Regions node{region};

    const std::lock_guard lock(mutex_);
    const auto is_ours = [&](const Item& item) {
        const auto found = entries.find({region->owner(), item.span.start});
        return found != entries.end() && found->second.item() == item;
    };
    if (claim.spoiled_ != Status::ok || std::ranges::any_of(claim.freed_, is_ours)) {
        throw Error(claim.spoiled_ == Status::ok ? Status::freed : claim.spoiled_,
                    "the memory went away while it was being mapped");
    }

    const auto end = index_.lower_bound({region->owner(), region->span().end()});
    for (auto entry = first_overlapping(region->owner(), region->span()); entry != end;) {
        const Entry& old = entry->second;
        if (old.region->is_revoked(old.piece)) {
            entry = index_.erase(entry);
            continue;
        }
        // A region within the new one has nothing left to offer.
        if (region->span().contains(old.region->span())) {
            old.region->superseded_ = true;
        }
        ++entry;
    }

    index_.merge(entries);
    region->place_ = node.begin();
    list_of(Standing::in_use).splice(list_of(Standing::in_use).end(), node);
    active_bytes_ += region->span().length;
    mapped_bytes_ += region->span().length;
    count(Counter::mapped_regions);
    count(Counter::mapped_bytes, region->span().length);
    region->unwatched_ = claim.unwatched_;
    bind(lease, region);
}

std::vector<Revoked> RegionTable::make_room_for(const Region& region)
{
    const std::lock_guard lock(mutex_);
    std::vector<Revoked> revoked;
    const auto end = index_.lower_bound({region.owner(), region.span().end()});
    for (auto entry = first_overlapping(region.owner(), region.span()); entry != end; ++entry) {
        retire_if_spent(entry->second.region, revoked);
    }
    evict(revoked);
    return revoked;
}

std::vector<Revoked> RegionTable::unbind(Lease& lease)
{
    const std::lock_guard lock(mutex_);
    (lease.previous_ != nullptr ? lease.previous_->next_ : leases_) = lease.next_;
    if (lease.next_ != nullptr) {
        lease.next_->previous_ = lease.previous_;
    }
    std::vector<Revoked> revoked;
    Region& region = *lease.region_;
    if (--region.leases_ == 0 && region.standing_ == Standing::in_use) {
        move(region, Standing::idle);
        retire_if_spent(lease.region_, revoked);
        evict(revoked);
    }
    return revoked;
}

std::vector<Revoked> RegionTable::revoke(const peer::Identity& owner, std::span<const Item> items)
{
    const std::lock_guard lock(mutex_);
    for (Claim* claim : claims_) {
        if (claim->key_.owner == owner) {
            claim->freed_.insert(claim->freed_.end(), items.begin(), items.end());
        }
    }
    std::map<std::shared_ptr<Region>, std::vector<uint32_t>> pieces_of;
    for (const Item& item : items) {
        const auto [first, end] = index_.equal_range({owner, item.span.start});
        for (auto entry = first; entry != end; ++entry) {
            const auto& [region, piece] = entry->second;
            if (region->item(piece) == item && region->revoke(piece, Status::freed)) {
                pieces_of[region].push_back(piece);
            }
        }
    }
    std::vector<Revoked> revoked;
    for (auto& [region, pieces] : pieces_of) {
        retire_if_spent(region, revoked);
        if (region->standing_ != Standing::retired) {
            revoked.push_back({region, std::move(pieces)});
        }
    }
    return revoked;
}

std::vector<Revoked> RegionTable::revoke_owner(const peer::Identity& owner)
{
    const std::lock_guard lock(mutex_);
    for (Claim* claim : claims_) {
        if (claim->key_.owner == owner) {
            claim->spoiled_ = Status::peer_gone;
        }
    }
    std::vector<Revoked> revoked;
    for (auto entry = index_.lower_bound({owner, 0});
         entry != index_.end() && entry->first.first == owner; ++entry) {
        retire(entry->second.region, Status::peer_gone, revoked);
    }
    return revoked;
}

std::vector<Revoked> RegionTable::revoke_all()
{
    const std::lock_guard lock(mutex_);
    std::vector<Revoked> revoked;
    for (const std::shared_ptr<Region>& region : list_of(Standing::retired)) {
        revoked.push_back({region, {}});
    }
    for (const Standing standing : {Standing::in_use, Standing::idle, Standing::surplus}) {
        while (!list_of(standing).empty()) {
            retire(list_of(standing).front(), Status::canceled, revoked);
        }
    }
    return revoked;
}

void RegionTable::mark_unwatched(const peer::Identity& owner) noexcept
{
    const std::lock_guard lock(mutex_);
    for (Claim* claim : claims_) {
        claim->unwatched_ = claim->unwatched_ || claim->key_.owner == owner;
    }
    for (auto entry = index_.lower_bound({owner, 0});
         entry != index_.end() && entry->first.first == owner; ++entry) {
        entry->second.region->unwatched_ = true;
    }
}

std::vector<Revoked> RegionTable::take_stock()
{
    const std::lock_guard lock(mutex_);
    std::vector<Revoked> revoked;
    for (const std::shared_ptr<Region>& region : list_of(Standing::retired)) {
        revoked.push_back({region, {}});
    }
    for (const Standing standing : {Standing::in_use, Standing::idle, Standing::surplus}) {
        for (const std::shared_ptr<Region>& region : Regions(list_of(standing))) {
            retire_if_spent(region, revoked);
            if (region->standing_ == Standing::retired ||
                region->live_pieces() == region->piece_count()) {
                continue;
            }
            Revoked& part = revoked.emplace_back(Revoked{region, {}});
            for (uint32_t piece = 0; piece < region->piece_count(); ++piece) {
                if (region->is_revoked(piece)) {
                    part.pieces.push_back(piece);
                }
            }
        }
    }
    evict(revoked);
    return revoked;
}

std::vector<std::shared_ptr<Region>> RegionTable::void_keys(const peer::Identity& owner,
                                                            uint64_t registration)
{
    const std::lock_guard lock(mutex_);
    voided_.add({owner, registration});
    std::vector<std::shared_ptr<Region>> regions;
    for (Lease* lease = leases_; lease != nullptr; lease = lease->next_) {
        if (lease->registration_ == registration && lease->region_->owner() == owner) {
            lease->withdraw(Status::freed);
            regions.push_back(lease->region_);
        }
    }
    return regions;
}

std::vector<Revoked> RegionTable::revoke_surplus(const cuda::Context* context)
{
    std::unique_lock lock(mutex_);
    Regions candidates = list_of(Standing::surplus);
    lock.unlock();
    if (context != nullptr) {
        candidates.remove_if(
            [&](const auto& region) { return !region->is_open_only_in(*context); });
    }
    lock.lock();
    std::vector<Revoked> revoked;
    for (const std::shared_ptr<Region>& region : candidates) {
        if (region->standing_ == Standing::surplus) {
            retire(region, Status::canceled, revoked);
            count(Counter::evicted_regions);
        }
    }
    return revoked;
}

bool RegionTable::is_over_limit()
{
    const std::lock_guard lock(mutex_);
    size_t regions = 0;
    for (const Regions& list : lists_) {
        regions += list.size();
    }
    return regions > max_regions_ || mapped_bytes_ > max_bytes_;
}

void RegionTable::record_closed(const std::shared_ptr<Region>& region, uint64_t bytes)
{
    const std::lock_guard lock(mutex_);
    mapped_bytes_ -= bytes;
    count(Counter::reclaimed_bytes, bytes);
    uncount(Counter::mapped_bytes, bytes);
    if (!region->is_closed() || region->place_ == Regions::iterator()) {
        return;
    }
    for (size_t piece = 0; piece < region->piece_count(); ++piece) {
        auto [entry, end] = index_.equal_range({region->owner(), region->item(piece).span.start});
        while (entry != end) {
            entry = entry->second.region == region ? index_.erase(entry) : std::next(entry);
        }
    }
    list_of(Standing::retired).erase(std::exchange(region->place_, {}));
    uncount(Counter::mapped_regions);
}

bool RegionTable::bind_existing(Lease& lease, const Key& key)
{
    const Place place{key.owner, key.grant.span.start};
    for (auto entry = index_.lower_bound(place); entry != index_.end() && entry->first == place;
         ++entry) {
        const auto& [region, piece] = entry->second;
        if (!region->superseded_ && region->serves(key, piece)) {
            bind(lease, region);
            return true;
        }
    }
    return false;
}

void RegionTable::bind(Lease& lease, const std::shared_ptr<Region>& region)
{
    if (voided_.contains({region->owner(), lease.registration_})) {
        lease.withdraw(Status::freed);
    }
    lease.region_ = region;
    lease.next_ = std::exchange(leases_, &lease);
    if (lease.next_ != nullptr) {
        lease.next_->previous_ = &lease;
    }
    if (region->leases_++ == 0) {
        move(*region, Standing::in_use);
    }
}

void RegionTable::move(Region& region, Standing standing)
{
    const auto account = [&](uint64_t bytes) {
        if (region.standing_ == Standing::surplus) {
            surplus_bytes_ += bytes;
        } else if (region.standing_ != Standing::retired) {
            active_bytes_ += bytes;
        }
    };
    account(0 - region.span().length);
    list_of(standing).splice(list_of(standing).end(), list_of(region.standing_), region.place_);
    region.standing_ = standing;
    account(region.span().length);
}

RegionTable::Index::iterator RegionTable::first_overlapping(const peer::Identity& owner, Span span)
{
    const auto entry = index_.lower_bound({owner, span.start});
    if (entry != index_.begin()) {
        const auto& [place, before] = *std::prev(entry);
        if (place.first == owner && before.item().span.overlaps(span)) {
            return index_.lower_bound(place);
        }
    }
    return entry;
}

void RegionTable::retire(std::shared_ptr<Region> region, Status reason,
                         std::vector<Revoked>& revoked)
{
    if (region->standing_ == Standing::retired) {
        return;
    }
    for (size_t piece = 0; piece < region->piece_count(); ++piece) {
        region->revoke(piece, reason);
    }
    move(*region, Standing::retired);
    revoked.push_back({std::move(region), {}});
}

void RegionTable::retire_if_spent(const std::shared_ptr<Region>& region,
                                  std::vector<Revoked>& revoked)
{
    // A range that has mostly been freed is not worth its address space.
    const bool worthless = region->superseded_ || region->unwatched_ ||
                           region->live_pieces() * 2 < region->piece_count();
    if (region->live_pieces() == 0 || (worthless && region->leases_ == 0)) {
        retire(region, Status::canceled, revoked);
    }
}

void RegionTable::evict(std::vector<Revoked>& revoked)
{
    Regions& idle = list_of(Standing::idle);
    while (!idle.empty() && (idle.size() + list_of(Standing::in_use).size() > max_regions_ ||
                             active_bytes_ > max_bytes_)) {
        if (idle.front()->kind() == Kind::legacy) {
            move(*idle.front(), Standing::surplus);
        } else {
            retire(idle.front(), Status::canceled, revoked);
            count(Counter::evicted_regions);
        }
    }
}

} // namespace ipcx::memory
