#include "importer/region_table.h"

#include "cuda/device.h"
#include "util/counters.h"
#include "util/log.h"

#include <algorithm>

namespace ipcx::importer {
namespace {

PackedRkey key_without_memory(const channel::Identity& exporter)
{
    PackedRkey key;
    key.exporter = exporter;
    return key;
}

bool is_legacy_on(const cuda::Uuid& gpu, const Region& region)
{
    return region.handle_type() == HandleType::legacy && region.gpu() == gpu;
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

void RegionTable::PendingImport::check() const
{
    if (const Status status = status_; status != Status::ok) {
        throw Error(status, "the memory went away while it was being mapped");
    }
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
    return index_.find(key) != nullptr;
}

bool RegionTable::has_legacy_region_of(const channel::Identity& exporter)
{
    const Lock lock(mutex_);
    return std::ranges::any_of(states_.all(), [&](const RegionList& list) {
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

std::vector<RegionIndex::Entry> RegionTable::overlapping(const PackedRkey& key)
{
    const Lock lock(mutex_);
    std::vector<RegionIndex::Entry> entries;
    for (const auto& [place, entry] : index_.overlapping(key.exporter, key.token.span)) {
        entries.push_back(entry);
    }
    return entries;
}

void RegionTable::publish(PendingImport& import, const RegionPtr& region, Binding& binding)
{
    // Allocated first, so that the table never holds half a region.
    RegionIndex entries(region);
    RegionList in_state{region};
    RegionList in_queue{region};
    const size_t devices = cuda::devices().size();

    const Lock lock(mutex_);
    import.check();
    queues_.prepare_for(region->gpu(), devices);

    for (auto [entry, end] = index_.overlapping(region->exporter(), region->span());
         entry != end;) {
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
    states_.add(in_state);
    queues_.add(in_queue);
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
    bindings_.remove(binding);
    CachedRegion& region = *binding.region;
    IPCX_ASSERT(region.keys_ != 0);
    if (--region.keys_ == 0 && region.state_ == RegionState::active) {
        states_.set(region, RegionState::lru);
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
                if (import->key_.handle_type != HandleType::legacy) {
                    hold(import->acks_, ack);
                }
            }
        }
        for (const auto& [place, entry] : index_.at(exporter, chunk.span.start)) {
            const auto& [region, index] = entry;
            if (region->chunk(index) == chunk && region->invalidate(index, Status::freed)) {
                if (region->handle_type() != HandleType::legacy) {
                    queues_.make_due(*region, ack);
                }
                invalidate_if_useless(*region);
            }
        }
    }
    enforce_limits();
}

void RegionTable::invalidate_exporter(const channel::Identity& exporter) noexcept
{
    const Lock lock(mutex_);
    for (PendingImport* import : imports_) {
        if (import->key_.exporter == exporter) {
            import->status_ = Status::peer_gone;
        }
    }
    for (const auto& [place, entry] : index_.all_of(exporter)) {
        invalidate_region(*entry.region, Status::peer_gone);
    }
    enforce_limits();
}

void RegionTable::invalidate_all() noexcept
{
    const Lock lock(mutex_);
    for (const RegionState state : {RegionState::active, RegionState::lru, RegionState::surplus}) {
        while (!states_.in(state).empty()) {
            invalidate_region(*states_.in(state).front(), Status::canceled);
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
    for (const RegionList& list : states_.all()) {
        std::ranges::copy_if(list, std::back_inserter(regions), goes);
    }
    if (!regions.empty()) {
        bindings_.mark_unmapped(goes);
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
    return bindings_.invalidate(exporter, memh_id);
}

void RegionTable::mark_unsubscribed(const channel::Identity& exporter) noexcept
{
    const Lock lock(mutex_);
    for (PendingImport* import : imports_) {
        import->is_unsubscribed_ = import->is_unsubscribed_ || import->key_.exporter == exporter;
    }
    for (const auto& [place, entry] : index_.all_of(exporter)) {
        entry.region->is_unsubscribed_ = true;
        invalidate_if_useless(*entry.region);
    }
    enforce_limits();
}

bool RegionTable::is_over_limit()
{
    const Lock lock(mutex_);
    size_t regions = 0;
    for (const RegionList& list : states_.all()) {
        regions += list.size();
    }
    return regions > max_regions_ || mapped_bytes_ > max_bytes_;
}

std::vector<RegionPtr> RegionTable::due(int device)
{
    const Lock lock(mutex_);
    return queues_.due(device);
}

std::vector<int> RegionTable::devices_with_due()
{
    const Lock lock(mutex_);
    return queues_.devices_with_due();
}

std::vector<RegionPtr> RegionTable::closing()
{
    const Lock lock(mutex_);
    return {states_.in(RegionState::closing).begin(), states_.in(RegionState::closing).end()};
}

CloseQueues::Deferred RegionTable::deferred_on(const cuda::Uuid& gpu)
{
    const Lock lock(mutex_);
    return queues_.deferred_on(gpu);
}

std::vector<cuda::Uuid> RegionTable::gpus_with_deferred()
{
    const Lock lock(mutex_);
    return queues_.gpus_with_deferred();
}

uint64_t RegionTable::freed_bytes_on(const cuda::Uuid& gpu)
{
    const Lock lock(mutex_);
    uint64_t bytes = 0;
    for (const RegionPtr& region : states_.in(RegionState::closing)) {
        bytes += is_legacy_on(gpu, *region) ? region->span().length : 0;
    }
    return bytes;
}

bool RegionTable::release_freed(const cuda::Uuid& gpu, const Ack& ack) noexcept
{
    const Lock lock(mutex_);
    bool has_any = false;
    for (const RegionPtr& region : states_.in(RegionState::closing)) {
        if (is_legacy_on(gpu, *region)) {
            queues_.make_due(*region, ack);
            has_any = true;
        }
    }
    return has_any;
}

std::vector<RegionPtr> RegionTable::deferred_in(const cuda::Context* context)
{
    Lock lock(mutex_);
    std::vector<RegionPtr> regions(states_.in(RegionState::surplus).begin(),
                                   states_.in(RegionState::surplus).end());
    queues_.list_deferred(regions);
    lock.unlock();
    std::erase_if(regions, [&](const RegionPtr& region) {
        return context != nullptr && !region->is_open_only_in(*context);
    });
    lock.lock();
    for (const RegionPtr& region : regions) {
        if (region->state_ == RegionState::surplus) {
            evict(*region);
        }
    }
    lock.unlock();
    // A key may have taken a surplus region into use meanwhile.
    std::erase_if(regions, [](const RegionPtr& region) { return region->valid_chunks() != 0; });
    return regions;
}

bool RegionTable::try_close(const RegionPtr& region) noexcept
{
    const uint64_t bytes = region->close_invalid_chunks();
    if (bytes != 0) {
        IPCX_LOG(debug, "closed %" PRIu64 " bytes of " IPCX_SPAN_FORMAT " of peer %s", bytes,
                 IPCX_SPAN_ARGUMENTS(region->span()),
                 channel::IdentityText(region->exporter()).c_str());
    }
    std::vector<Ack> acks; // Sent after the lock is released.
    const Lock lock(mutex_);
    IPCX_ASSERT(mapped_bytes_ >= bytes);
    mapped_bytes_ -= bytes;
    count(Counter::reclaimed_bytes, bytes);
    uncount(Counter::mapped_bytes, bytes);

    const bool is_done = !region->has_chunks_to_close();
    // For a lent pointer the exporter would wait in vain.
    if (is_done || region->has_lent_pointers()) {
        acks.swap(region->acks_);
    }
    if (is_done && region->queue_ != nullptr) {
        queues_.note_nothing_to_close(*region);
        if (region->is_closed()) {
            erase(*region);
        }
    }
    return is_done;
}

bool RegionTable::bind_existing(Binding& binding, const PackedRkey& key)
{
    const RegionPtr* const region = index_.find(key);
    if (region != nullptr) {
        bind(binding, *region);
    }
    return region != nullptr;
}

void RegionTable::bind(Binding& binding, const RegionPtr& region)
{
    IPCX_ASSERT(!binding.region && region->state_ != RegionState::closing);
    bindings_.add(binding, region);
    if (region->keys_++ == 0) {
        states_.set(*region, RegionState::active);
    }
}

void RegionTable::invalidate_region(CachedRegion& region, Status reason)
{
    if (region.state_ == RegionState::closing) {
        return;
    }
    for (size_t index = 0; index < region.chunk_count(); ++index) {
        region.invalidate(index, reason);
    }
    states_.set(region, RegionState::closing);
    if (region.handle_type() == HandleType::legacy) {
        queues_.defer(region);
    } else {
        queues_.make_due(region, nullptr);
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

void RegionTable::enforce_limits()
{
    const RegionList& lru = states_.in(RegionState::lru);
    while (!lru.empty() && (lru.size() + states_.in(RegionState::active).size() > max_regions_ ||
                            states_.cached_bytes() > max_bytes_)) {
        if (lru.front()->handle_type() == HandleType::legacy) {
            states_.set(*lru.front(), RegionState::surplus);
        } else {
            evict(*lru.front());
        }
    }
    if (held_back_bytes_ > reclaim_threshold_) {
        for (const RegionList& surplus = states_.in(RegionState::surplus); !surplus.empty();) {
            evict(*surplus.front());
        }
        queues_.release_all();
    }
}

void RegionTable::erase(CachedRegion& region)
{
    index_.erase(region);
    states_.remove(region);
    CloseQueues::remove(region);
    uncount(Counter::mapped_regions);
}

} // namespace ipcx::importer
