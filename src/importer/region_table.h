// The cache's bookkeeping: which regions are mapped, which keys use them, and which are to be
// closed.
#pragma once

#include "importer/bindings.h"
#include "importer/close_queues.h"
#include "importer/region_index.h"
#include "importer/region_states.h"
#include "importer/settings.h"

namespace ipcx::importer {

// Decides when a region is reused, evicted or invalidated, and keeps four records in step under one
// lock:
// - RegionIndex finds the region that serves a key;
// - RegionStates orders the regions for eviction;
// - Bindings lists the keys that use the regions;
// - CloseQueues holds the regions that wait to be closed, and defines "deferred" and "due".
//
// Invalidating a chunk queues its region in the same step, and needs no memory. So no failure can
// leave a region invalid and forgotten.
//
// The table owns every region until that region is closed. Any thread may call the members. The
// table calls no driver function under its lock, so nobody waits long for the lock.
class RegionTable {
public:
    // Keeps two threads from importing the same addresses of an exporter at once. After
    // `bind_or_begin` has let the import begin, this object has the sole right to import the key's
    // addresses until it is destroyed.
    class PendingImport {
    public:
        PendingImport(RegionTable& table, const PackedRkey& key) : table_(table), key_(key) {}
        PendingImport(const PendingImport&) = delete;
        PendingImport& operator=(const PendingImport&) = delete;
        ~PendingImport();

        // Records the chunks that are being imported, and returns them. From now on, a notice that
        // one of these chunks has been freed makes `check` and `publish` fail. For VMM and pool
        // memory, that notice is acknowledged only when this object is destroyed.
        const std::vector<Chunk>& expect(std::vector<Chunk> chunks);

        // Throws if the memory has been freed, or its exporter has ended, since the import began.
        void check() const;

    private:
        friend class RegionTable;

        RegionTable& table_;
        const PackedRkey& key_;
        bool has_begun_ = false;
        std::atomic<Status> status_{Status::ok};
        // The table's lock guards `chunks_`, `is_unsubscribed_` and `acks_`.
        std::vector<Chunk> chunks_;
        bool is_unsubscribed_ = false;
        std::vector<Ack> acks_;
    };

    RegionTable(const CacheSettings& settings, const channel::Identity& self);

    // Returns whether some region serves the key; see Region::serves.
    bool has(const PackedRkey& key);

    // Returns whether any legacy memory of the exporter is mapped, even if it waits to be closed.
    bool has_legacy_region_of(const channel::Identity& exporter);

    // Binds to a region that serves the key. Returns false if there is no such region.
    bool bind_if_mapped(Binding& binding, const PackedRkey& key);

    // Binds to a region that serves the import's key and returns true, or lets the import begin and
    // returns false. It first waits for any other import of those addresses, and throws if that
    // import does not end in time.
    bool bind_or_begin(Binding& binding, PendingImport& import, Duration timeout);

    // Returns the mapped chunks that overlap the key's memory, in the order of their addresses.
    std::vector<RegionIndex::Entry> overlapping(const PackedRkey& key);

    // Adds the region that an import has mapped, binds to it, and evicts the regions for which the
    // limits now leave no room. If it throws, it has done none of that.
    void publish(PendingImport& import, const RegionPtr& region, Binding& binding);

    // Binds a key that needs no mapping, so that the key can be invalidated like any other.
    void bind_unmapped(Binding& binding) noexcept;

    // Ends a binding. A region that no key uses any more stays mapped while the limits allow.
    void unbind(Binding& binding) noexcept;

    // Invalidates chunks that their exporter has freed. Each VMM or pool region that has such a
    // chunk holds `ack` until its invalid chunks are closed.
    void invalidate(const channel::Identity& exporter, std::span<const Chunk> chunks,
                    const Ack& ack) noexcept;

    // Invalidates all regions and pending imports of an exporter that has ended.
    void invalidate_exporter(const channel::Identity& exporter) noexcept;

    // Invalidates every region, because UCX is being closed.
    void invalidate_all() noexcept;

    // Counts one more endpoint to the exporter; see PeerInUse.
    void add_user(const channel::Identity& exporter);

    // Counts one endpoint less to the exporter. For the last endpoint, it invalidates and returns
    // the exporter's regions, except the proxy's slots and the regions into which the program has a
    // pointer. The keys of the returned regions map their memory again at their next use.
    std::vector<RegionPtr> remove_user(const channel::Identity& exporter);

    // Makes the keys of one registration fail. Returns the regions that those keys were using.
    std::vector<RegionPtr> invalidate_keys(const channel::Identity& exporter, uint64_t memh_id);

    // Records that the exporter no longer reports frees. Each of its regions is then invalidated as
    // soon as no key uses that region.
    void mark_unsubscribed(const channel::Identity& exporter) noexcept;

    // Returns whether more regions or bytes are mapped than the settings allow. The regions that
    // are invalid but not yet closed count too.
    [[nodiscard]] bool is_over_limit();

    // Returns whether the Reclaimer has to be woken: since the last call, a region has become due,
    // or the deferred regions of a GPU have reached `least_large_allocation` bytes.
    bool consume_wakeup() { return has_news_.load() && has_news_.exchange(false); }

    // Returns the legacy regions that are due for a device, or with `cuda::no_device` the VMM and
    // pool regions that are due.
    std::vector<RegionPtr> due(int device);

    // Returns the devices for which legacy regions are due.
    std::vector<int> devices_with_due();

    // Returns the regions whose chunks are all invalid, but not yet all closed.
    std::vector<RegionPtr> closing();

    // Returns whether any region is deferred or in RegionState::surplus. It takes no lock.
    [[nodiscard]] bool has_deferred_or_surplus() const { return held_back_bytes_ != 0; }

    CloseQueues::Deferred deferred_on(const cuda::Uuid& gpu);
    std::vector<cuda::Uuid> gpus_with_deferred();

    // Returns the total size of one GPU's legacy regions that are deferred, due or being closed.
    uint64_t freed_bytes_on(const cuda::Uuid& gpu);

    // Takes the regions that `freed_bytes_on` counts, and makes each of them due. Returns whether
    // there are any. The regions hold `ack` until they are closed.
    bool release_freed(const cuda::Uuid& gpu, const Ack& ack) noexcept;

    // Returns the deferred regions that are open only in `context`, for a caller that can afford to
    // wait for that context's kernels. Surplus regions that are open only there are deferred first,
    // and returned too. A null `context` stands for all contexts.
    std::vector<RegionPtr> deferred_in(const cuda::Context* context);

    // Closes those invalid chunks of the region that nothing uses any more, outside the table's
    // lock. Returns whether the region has no invalid chunk left to close.
    bool try_close(const RegionPtr& region) noexcept;

private:
    bool bind_existing(Binding& binding, const PackedRkey& key) IPCX_REQUIRES(mutex_);
    void bind(Binding& binding, const RegionPtr& region) IPCX_REQUIRES(mutex_);
    void invalidate_region(CachedRegion& region, Status reason) IPCX_REQUIRES(mutex_);
    void invalidate_if_useless(CachedRegion& region) IPCX_REQUIRES(mutex_);
    void evict(CachedRegion& region) IPCX_REQUIRES(mutex_);
    void enforce_limits() IPCX_REQUIRES(mutex_);
    void erase(CachedRegion& region) IPCX_REQUIRES(mutex_);

    // The region to which `bind_unmapped` binds. It has no chunks and is in no list, but it counts
    // the copies in flight.
    const RegionPtr unmapped_;
    const uint64_t max_regions_;
    const uint64_t max_bytes_;
    const uint64_t reclaim_threshold_;

    // The total size of the deferred and the surplus regions.
    std::atomic<uint64_t> held_back_bytes_{0};
    // What `consume_wakeup` returns next.
    std::atomic<bool> has_news_{false};

    Mutex mutex_{LockRank::region_table};
    ConditionVariable import_ended_;
    std::vector<PendingImport*> imports_ IPCX_GUARDED_BY(mutex_);
    // The number of endpoints to each exporter.
    std::map<channel::Identity, size_t> users_ IPCX_GUARDED_BY(mutex_);
    // The total size of all chunks that are not closed yet.
    uint64_t mapped_bytes_ IPCX_GUARDED_BY(mutex_) = 0;

    Bindings bindings_ IPCX_GUARDED_BY(mutex_);
    RegionIndex index_ IPCX_GUARDED_BY(mutex_);
    RegionStates states_ IPCX_GUARDED_BY(mutex_){held_back_bytes_};
    CloseQueues queues_ IPCX_GUARDED_BY(mutex_){held_back_bytes_, has_news_};
};

} // namespace ipcx::importer
