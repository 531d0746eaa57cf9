// The cache's bookkeeping: which regions there are, which keys use them, and which are to be
// closed.
#pragma once

#include "importer/ack.h"
#include "importer/region.h"
#include "importer/settings.h"
#include "util/recent.h"

#include <list>

namespace ipcx::importer {

// A region with its places in the table, which only the table touches, under its lock.
class CachedRegion : public Region {
public:
    using Region::Region;

private:
    friend class RegionTable;
    using List = std::list<std::shared_ptr<CachedRegion>>;

    enum class State : uint8_t {
        active,  // A key uses it.
        lru,     // No key does.
        surplus, // A legacy mapping beyond the limits, which is usable until it is safe to close.
        closing, // Every chunk is invalid.
    };

    State state_ = State::active;
    List::iterator in_state_;
    List* queue_ = nullptr; // Null once the table has let go of it.
    List::iterator in_queue_;
    std::vector<Ack> acks_;
    size_t keys_ = 0;
    bool is_superseded_ = false;   // A newer region has all of its chunks.
    bool is_unsubscribed_ = false; // Its exporter would not report its free.
};

using RegionPtr = std::shared_ptr<CachedRegion>;

// What the table knows of an unpacked key.
struct Binding {
    RegionPtr region;                       // Null if the key never worked.
    std::atomic<Status> status{Status::ok}; // Why the key fails, whatever its region says.
    uint64_t memh_id = 0;

    // The table's list of all bindings, under its lock.
    Binding* previous = nullptr;
    Binding* next = nullptr;
};

// Owns every region until it is closed. For any thread. It calls no driver function under its
// lock, so nobody waits long for that.
//
// Invalidating a chunk queues its region in the same step, and needs no memory. So no failure can
// leave a region invalid and forgotten. A legacy region is first "deferred", because closing it
// waits for the program's kernels. Other regions, and deferred ones that have been released, are
// "due": the reclaimer closes them.
class RegionTable {
public:
    struct Entry {
        RegionPtr region;
        uint32_t index = 0;

        [[nodiscard]] const Chunk& chunk() const { return region->chunk(index); }
    };

    // The sole right to import a range of an exporter's addresses.
    class PendingImport {
    public:
        PendingImport(RegionTable& table, const PackedRkey& key) : table_(table), key_(key) {}
        PendingImport(const PendingImport&) = delete;
        PendingImport& operator=(const PendingImport&) = delete;
        ~PendingImport();

        // From now on, a notice that one of these is freed makes `publish` fail.
        const std::vector<Chunk>& expect(std::vector<Chunk> chunks);

    private:
        friend class RegionTable;

        RegionTable& table_;
        const PackedRkey& key_;
        bool has_begun_ = false;
        // Under the table's lock.
        std::vector<Chunk> chunks_;
        bool is_unsubscribed_ = false;
        Status status_ = Status::ok;
    };

    // The deferred regions of one GPU.
    struct Deferred {
        uint64_t bytes = 0;
        uint64_t devices = 0; // Those that have mapped them, a bit each.
    };

    RegionTable(const CacheSettings& settings, const channel::Identity& self);

    // Whether a region serves the key.
    bool has(const PackedRkey& key);
    bool has_legacy_region_of(const channel::Identity& exporter);

    bool bind_if_mapped(Binding& binding, const PackedRkey& key);

    // Binds to a region that serves the key and returns true, or lets the import begin. Throws if
    // another import of those addresses does not end in time.
    bool bind_or_begin(Binding& binding, PendingImport& import, Duration timeout);

    // The chunks that lie where the key's memory does, in the order of their addresses.
    std::vector<Entry> overlapping(const PackedRkey& key);

    // Adds the result of an import, binds to it and evicts what it leaves no room for. Or throws,
    // and does none of that.
    void publish(PendingImport& import, const RegionPtr& region, Binding& binding);

    // For a key that needs no mapping.
    void bind_unmapped(Binding& binding) noexcept;

    void unbind(Binding& binding) noexcept;

    // `ack` is held until what has become due is closed.
    void invalidate(const channel::Identity& exporter, std::span<const Chunk> chunks,
                    const Ack& ack) noexcept;
    void invalidate_exporter(const channel::Identity& exporter) noexcept;
    void invalidate_all() noexcept;

    // These two count the endpoints to an exporter; see PeerInUse. For the last endpoint, the
    // second invalidates and returns the exporter's regions, except slots and those that have lent
    // a pointer. Their keys map the memory again at their next use.
    void add_user(const channel::Identity& exporter);
    std::vector<RegionPtr> remove_user(const channel::Identity& exporter);

    // Makes the keys of one memh fail. Returns the regions that they were using.
    std::vector<RegionPtr> invalidate_keys(const channel::Identity& exporter, uint64_t memh_id);

    // The exporter no longer reports frees, so each of its regions goes once no key uses it.
    void mark_unsubscribed(const channel::Identity& exporter) noexcept;

    // Counts the regions that are invalid but not yet closed, too.
    [[nodiscard]] bool is_over_limit();

    // Whether, since the last call, a region has become due or much memory deferred.
    bool consume_wakeup() { return has_news_.load() && has_news_.exchange(false); }

    // Legacy regions are due by device, and the others under `cuda::no_device`.
    std::vector<RegionPtr> due(int device);
    std::vector<int> devices_with_due();
    std::vector<RegionPtr> closing();

    [[nodiscard]] bool has_deferred_or_surplus() const { return held_back_bytes_ != 0; }
    Deferred deferred_on(const cuda::Uuid& gpu);
    std::vector<cuda::Uuid> gpus_with_deferred();
    void release_deferred(const cuda::Uuid& gpu, const Ack& ack) noexcept;

    // For a caller that may close legacy mappings of `context`, or with null of any: the deferred
    // regions that are open only there. Such surplus regions become deferred first.
    std::vector<RegionPtr> deferred_in(const cuda::Context* context);

    // Closes what can be closed of the region now, outside the lock. Returns whether that was all.
    bool try_close(const RegionPtr& region) noexcept;

private:
    using State = CachedRegion::State;
    using List = CachedRegion::List;
    using Place = std::pair<channel::Identity, uint64_t>;
    using Index = std::multimap<Place, Entry>;

    struct DeferredQueue : Deferred {
        List regions;
    };

    // region_table.cc
    const RegionPtr* find(const PackedRkey& key) IPCX_REQUIRES(mutex_);
    bool bind_existing(Binding& binding, const PackedRkey& key) IPCX_REQUIRES(mutex_);
    void bind(Binding& binding, const RegionPtr& region) IPCX_REQUIRES(mutex_);
    Index::iterator first_overlapping(const channel::Identity& exporter, Span span)
        IPCX_REQUIRES(mutex_);
    List& list_of(State state) IPCX_REQUIRES(mutex_) { return lists_[static_cast<size_t>(state)]; }
    void set_state(CachedRegion& region, State state) IPCX_REQUIRES(mutex_);
    void invalidate_region(CachedRegion& region, Status reason) IPCX_REQUIRES(mutex_);
    void invalidate_if_useless(CachedRegion& region) IPCX_REQUIRES(mutex_);
    void evict(CachedRegion& region) IPCX_REQUIRES(mutex_);
    void enforce_limits(const Ack& ack = nullptr) IPCX_REQUIRES(mutex_);

    // region_table_close.cc
    void move_to(List& queue, CachedRegion& region) IPCX_REQUIRES(mutex_);
    void defer(CachedRegion& region) IPCX_REQUIRES(mutex_);
    void make_due(CachedRegion& region, const Ack& ack) IPCX_REQUIRES(mutex_);
    void release(DeferredQueue& queue, const Ack& ack) IPCX_REQUIRES(mutex_);
    void erase(CachedRegion& region) IPCX_REQUIRES(mutex_);

    const RegionPtr unmapped_; // Has no chunks and is in no list, but counts copies in flight.
    const uint64_t max_regions_;
    const uint64_t max_bytes_;
    const uint64_t reclaim_threshold_;

    std::atomic<uint64_t> held_back_bytes_{0}; // Of deferred and surplus regions.
    std::atomic<bool> has_news_{false};

    Mutex mutex_{LockRank::region_table};
    ConditionVariable import_ended_;
    std::vector<PendingImport*> imports_ IPCX_GUARDED_BY(mutex_);
    std::map<channel::Identity, size_t> users_ IPCX_GUARDED_BY(mutex_);
    Binding* bindings_ IPCX_GUARDED_BY(mutex_) = nullptr;
    Recent<Place, 16384> invalid_memhs_ IPCX_GUARDED_BY(mutex_); // By exporter and memh id.

    // Entries at one place are the same chunk; those at different places do not overlap.
    Index index_ IPCX_GUARDED_BY(mutex_);
    std::array<List, 4> lists_ IPCX_GUARDED_BY(mutex_); // By state, least recently used first.
    uint64_t cached_bytes_ IPCX_GUARDED_BY(mutex_) = 0; // Of the active and LRU regions.
    uint64_t mapped_bytes_ IPCX_GUARDED_BY(mutex_) = 0;

    // Each region is also in one of these queues. `publish` makes those that it may need.
    List nothing_to_close_ IPCX_GUARDED_BY(mutex_);
    std::map<cuda::Uuid, DeferredQueue> deferred_ IPCX_GUARDED_BY(mutex_);
    std::vector<List> due_ IPCX_GUARDED_BY(mutex_); // By device + 1.
};

} // namespace ipcx::importer
