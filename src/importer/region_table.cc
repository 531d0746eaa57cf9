// How regions enter the table, are found, and become invalid.
#include "importer/region_table.h"

#include "cuda/device.h"
#include "util/counters.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

PackedRkey key_without_memory(const channel::Identity& exporter)
{
    PackedRkey key;
    key.exporter = exporter;
    return key;
}

} // namespace

RegionTable::PendingImport::~PendingImport()
{
    if (has_begun_) {
        const Lock lock(table_.mutex_);
        std::erase(table_.imports_, this);
        table_.import_ended_.notify_all();
    }
}

const std::vector<Chunk>& RegionTable::PendingImport::expect(std::vector<Chunk> chunks)
{
    IPCX_ASSERT(has_begun_);
    const Lock lock(table_.mutex_);
    return chunks_ = std::move(chunks);
}

RegionTable::RegionTable(const CacheSettings& settings, const channel::Identity& self)
    : unmapped_(std::make_shared<CachedRegion>(key_without_memory(self), std::vector<Chunk>(),
                                               nullptr, nullptr)),
      max_regions_(
          settings.keeps_unused_mappings ? settings.max_regions.value_or(default_max_regions) : 0),
      max_bytes_(settings.max_bytes.value_or(unlimited)),
      reclaim_threshold_(settings.reclaim_threshold.value_or(unlimited))
{
    unmapped_->keys_ = 1; // So it never changes its state.
}

bool RegionTable::has(const PackedRkey& key)
{
    const Lock lock(mutex_);
    return find(key) != nullptr;
}

bool RegionTable::has_legacy_region_of(const channel::Identity& exporter)
{
    const Lock lock(mutex_);
    return std::ranges::any_of(lists_, [&](const List& list) {
        return std::ranges::any_of(list, [&](const RegionPtr& region) {
            return region->exporter() == exporter && region->handle_type() == HandleType::legacy;
        });
    });
}

bool RegionTable::bind_if_mapped(Binding& binding, const PackedRkey& key)
{
    const Lock lock(mutex_);
    return bind_existing(binding, key);
}

bool RegionTable::bind_or_begin(Binding& binding, PendingImport& import, Duration timeout)
{
    const PackedRkey& key = import.key_;
    const auto is_clear = [&]() IPCX_REQUIRES(mutex_) {
        return std::ranges::none_of(imports_, [&](const PendingImport* other) {
            return other->key_.exporter == key.exporter &&
                   other->key_.token.span.overlaps(key.token.span);
        });
    };
    Lock lock(mutex_);
    const auto is_settled = [&]() IPCX_REQUIRES(mutex_) {
        return bind_existing(binding, key) || is_clear();
    };
    if (!import_ended_.wait_until(lock, Clock::now() + timeout, is_settled)) {
        throw Error(Status::timed_out, "another thread is still mapping the same memory");
    }
    if (!binding.region) {
        imports_.push_back(&import);
        import.has_begun_ = true;
    }
    return !import.has_begun_;
}

std::vector<RegionTable::Entry> RegionTable::overlapping(const PackedRkey& key)
{
    const Lock lock(mutex_);
    std::vector<Entry> entries;
    const auto end = index_.lower_bound({key.exporter, key.token.span.end()});
    for (auto entry = first_overlapping(key.exporter, key.token.span); entry != end; ++entry) {
        entries.push_back(entry->second);
    }
    return entries;
}

void RegionTable::publish(PendingImport& import, const RegionPtr& region, Binding& binding)
{
    // Allocated first, so that the table never holds half a region.
    const channel::Identity& exporter = region->exporter();
    Index entries;
    for (uint32_t index = 0; index < region->chunk_count(); ++index) {
        entries.emplace(Place{exporter, region->chunk(index).span.start}, Entry{region, index});
    }
    List in_state{region};
    List in_queue{region};
    const size_t devices = cuda::devices().size();

    const Lock lock(mutex_);
    if (import.status_ != Status::ok) {
        throw Error(import.status_, "the memory went away while it was being mapped");
    }
    due_.resize(devices + 1);
    deferred_.try_emplace(region->gpu());

    const auto end = index_.lower_bound({exporter, region->span().end()});
    for (auto entry = first_overlapping(exporter, region->span()); entry != end;) {
        CachedRegion& old = *entry->second.region;
        if (!old.is_valid(entry->second.index)) {
            entry = index_.erase(entry);
            continue;
        }
        if (region->span().contains(old.span())) {
            old.is_superseded_ = true;
            invalidate_if_useless(old);
        }
        ++entry;
    }

    index_.merge(entries);
    region->in_state_ = in_state.begin();
    list_of(State::active).splice(list_of(State::active).end(), in_state);
    region->in_queue_ = in_queue.begin();
    region->queue_ = &nothing_to_close_;
    nothing_to_close_.splice(nothing_to_close_.end(), in_queue);
    cached_bytes_ += region->span().length;
    mapped_bytes_ += region->span().length;
    count(Counter::mapped_regions);
    count(Counter::mapped_bytes, region->span().length);
    region->is_unsubscribed_ = import.is_unsubscribed_;
    bind(binding, region);
    enforce_limits();
}

void RegionTable::bind_unmapped(Binding& binding) noexcept
{
    const Lock lock(mutex_);
    bind(binding, unmapped_);
}

void RegionTable::unbind(Binding& binding) noexcept
{
    const Lock lock(mutex_);
    (binding.previous != nullptr ? binding.previous->next : bindings_) = binding.next;
    if (binding.next != nullptr) {
        binding.next->previous = binding.previous;
    }
    CachedRegion& region = *binding.region;
    IPCX_ASSERT(region.keys_ != 0);
    if (--region.keys_ == 0 && region.state_ == State::active) {
        set_state(region, State::lru);
        invalidate_if_useless(region);
        enforce_limits();
    }
}

void RegionTable::invalidate(const channel::Identity& exporter, std::span<const Chunk> chunks,
                             const Ack& ack) noexcept
{
    const Lock lock(mutex_);
    for (const Chunk& chunk : chunks) {
        for (PendingImport* import : imports_) {
            if (import->key_.exporter == exporter && contains(import->chunks_, chunk)) {
                import->status_ = Status::freed;
            }
        }
        const auto [first, end] = index_.equal_range({exporter, chunk.span.start});
        for (auto entry = first; entry != end; ++entry) {
            const auto& [region, index] = entry->second;
            if (region->chunk(index) == chunk && region->invalidate(index, Status::freed)) {
                if (region->handle_type() != HandleType::legacy) {
                    make_due(*region, ack);
                }
                invalidate_if_useless(*region);
            }
        }
    }
    enforce_limits(ack);
}

void RegionTable::invalidate_exporter(const channel::Identity& exporter) noexcept
{
    const Lock lock(mutex_);
    for (PendingImport* import : imports_) {
        if (import->key_.exporter == exporter) {
            import->status_ = Status::peer_gone;
        }
    }
    for (auto entry = index_.lower_bound({exporter, 0});
         entry != index_.end() && entry->first.first == exporter; ++entry) {
        invalidate_region(*entry->second.region, Status::peer_gone);
    }
    enforce_limits();
}

void RegionTable::invalidate_all() noexcept
{
    const Lock lock(mutex_);
    for (const State state : {State::active, State::lru, State::surplus}) {
        while (!list_of(state).empty()) {
            invalidate_region(*list_of(state).front(), Status::canceled);
        }
    }
}

void RegionTable::add_user(const channel::Identity& exporter)
{
    const Lock lock(mutex_);
    ++users_[exporter];
}

std::vector<RegionPtr> RegionTable::remove_user(const channel::Identity& exporter)
{
    const Lock lock(mutex_);
    if (--users_.at(exporter) != 0) {
        return {};
    }
    users_.erase(exporter);
    const auto goes = [&](const RegionPtr& region) {
        return region->exporter() == exporter && !region->has_lent_pointers() && !region->is_slot();
    };
    std::vector<RegionPtr> regions;
    for (const List& list : lists_) {
        std::ranges::copy_if(list, std::back_inserter(regions), goes);
    }
    for (Binding* binding = bindings_; !regions.empty() && binding != nullptr;
         binding = binding->next) {
        // A key whose memory has gone goes on failing.
        if (Status works = Status::ok;
            goes(binding->region) && binding->region->valid_chunks() != 0) {
            binding->status.compare_exchange_strong(works, Status::unmapped);
        }
    }
    for (const RegionPtr& region : regions) {
        invalidate_region(*region, Status::canceled);
    }
    return regions;
}

std::vector<RegionPtr> RegionTable::invalidate_keys(const channel::Identity& exporter,
                                                    uint64_t memh_id)
{
    const Lock lock(mutex_);
    invalid_memhs_.add({exporter, memh_id});
    std::vector<RegionPtr> regions;
    for (Binding* binding = bindings_; binding != nullptr; binding = binding->next) {
        if (binding->memh_id == memh_id && binding->region->exporter() == exporter) {
            binding->status = Status::freed;
            regions.push_back(binding->region);
        }
    }
    return regions;
}

void RegionTable::mark_unsubscribed(const channel::Identity& exporter) noexcept
{
    const Lock lock(mutex_);
    for (PendingImport* import : imports_) {
        import->is_unsubscribed_ = import->is_unsubscribed_ || import->key_.exporter == exporter;
    }
    for (auto entry = index_.lower_bound({exporter, 0});
         entry != index_.end() && entry->first.first == exporter; ++entry) {
        entry->second.region->is_unsubscribed_ = true;
        invalidate_if_useless(*entry->second.region);
    }
    enforce_limits();
}

bool RegionTable::is_over_limit()
{
    const Lock lock(mutex_);
    size_t regions = 0;
    for (const List& list : lists_) {
        regions += list.size();
    }
    return regions > max_regions_ || mapped_bytes_ > max_bytes_;
}

const RegionPtr* RegionTable::find(const PackedRkey& key)
{
    const Place place{key.exporter, key.token.span.start};
    for (auto entry = index_.lower_bound(place); entry != index_.end() && !(place < entry->first);
         ++entry) {
        const auto& [region, index] = entry->second;
        if (!region->is_superseded_ && region->serves(key, index)) {
            return &region;
        }
    }
    return nullptr;
}

bool RegionTable::bind_existing(Binding& binding, const PackedRkey& key)
{
    const RegionPtr* const region = find(key);
    if (region != nullptr) {
        bind(binding, *region);
    }
    return region != nullptr;
}

void RegionTable::bind(Binding& binding, const RegionPtr& region)
{
    IPCX_ASSERT(!binding.region && region->state_ != State::closing);
    if (invalid_memhs_.contains({region->exporter(), binding.memh_id})) {
        binding.status = Status::freed;
    }
    binding.region = region;
    binding.next = std::exchange(bindings_, &binding);
    if (binding.next != nullptr) {
        binding.next->previous = &binding;
    }
    if (region->keys_++ == 0) {
        set_state(*region, State::active);
    }
}

RegionTable::Index::iterator RegionTable::first_overlapping(const channel::Identity& exporter,
                                                            Span span)
{
    const auto entry = index_.lower_bound({exporter, span.start});
    if (entry != index_.begin()) {
        const auto& [place, before] = *std::prev(entry);
        if (place.first == exporter && before.chunk().span.overlaps(span)) {
            return index_.lower_bound(place);
        }
    }
    return entry;
}

void RegionTable::set_state(CachedRegion& region, State state)
{
    IPCX_ASSERT(region.state_ != State::closing);
    const uint64_t bytes = region.span().length;
    if (region.state_ == State::surplus) {
        held_back_bytes_ -= bytes;
    } else {
        cached_bytes_ -= bytes;
    }
    list_of(state).splice(list_of(state).end(), list_of(region.state_), region.in_state_);
    region.state_ = state;
    if (state == State::surplus) {
        held_back_bytes_ += bytes;
    } else if (state != State::closing) {
        cached_bytes_ += bytes;
    }
}

void RegionTable::invalidate_region(CachedRegion& region, Status reason)
{
    if (region.state_ == State::closing) {
        return;
    }
    for (size_t index = 0; index < region.chunk_count(); ++index) {
        region.invalidate(index, reason);
    }
    set_state(region, State::closing);
    if (region.handle_type() == HandleType::legacy) {
        defer(region);
    } else {
        make_due(region, nullptr);
    }
}

void RegionTable::invalidate_if_useless(CachedRegion& region)
{
    // A range that has mostly been freed is not worth its address space.
    const bool is_useless = region.is_superseded_ || region.is_unsubscribed_ ||
                            region.valid_chunks() * 2 < region.chunk_count();
    if (region.valid_chunks() == 0 || (is_useless && region.keys_ == 0)) {
        invalidate_region(region, Status::canceled);
    }
}

void RegionTable::evict(CachedRegion& region)
{
    invalidate_region(region, Status::canceled);
    count(Counter::evicted_regions);
}

void RegionTable::enforce_limits(const Ack& ack)
{
    List& lru = list_of(State::lru);
    while (!lru.empty() && (lru.size() + list_of(State::active).size() > max_regions_ ||
                            cached_bytes_ > max_bytes_)) {
        if (lru.front()->handle_type() == HandleType::legacy) {
            set_state(*lru.front(), State::surplus);
        } else {
            evict(*lru.front());
        }
    }
    if (held_back_bytes_ > reclaim_threshold_) {
        for (List& surplus = list_of(State::surplus); !surplus.empty();) {
            evict(*surplus.front());
        }
        for (auto& [gpu, queue] : deferred_) {
            release(queue, ack);
        }
    }
}

} // namespace ipcx::importer
