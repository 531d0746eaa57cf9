// The mapping cache: imports what a key names, and acts on the exporters' notices.
#pragma once

#include "importer/import_failures.h"
#include "importer/mapping/vmm.h"
#include "importer/reclaimer.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::importer {

// Owns all that this process has imported. It is shared by all workers and by every unpacked key,
// which may outlive UCX. For any thread.
class Cache {
public:
    // `timeout` limits each wait for a peer or for another thread.
    Cache(const CacheSettings& settings, const channel::Identity& self, Duration timeout);

    // Binds to a region that has the key's memory mapped for `context`, importing it if need be.
    // Throws if it cannot be shared. If the memory or its exporter is gone, the binding fails.
    // If the import is left to the key's first use, the binding's status is `unmapped`.
    void bind(Binding& binding, const PackedRkey& key, const cuda::Context& context,
              channel::Channel& channel, Fallbacks& fallbacks, ImportTime time);
    void bind_unmapped(Binding& binding) noexcept { table_.bind_unmapped(binding); }
    void unbind(Binding& binding, bool has_lent_pointer) noexcept;

    // Makes this process's own keys of one memh fail, and waits up to the time limit for the copies
    // that are in flight.
    void invalidate_own(uint64_t memh_id) noexcept;

    // On the channel's thread. The first throws std::bad_alloc.
    void on_notice(const std::shared_ptr<channel::Connection>& exporter,
                   const channel::Message& notice);
    void on_exporter_ended(const channel::Identity& exporter) noexcept;
    // The exporter lives on, but has forgotten what this process maps.
    void on_connection_lost(const channel::Identity& exporter) noexcept;

    [[nodiscard]] bool has_deferred() const { return table_.has_deferred_or_surplus(); }

    // Closes deferred mappings, on a thread that waits for the kernels of `context` anyway, or
    // with null for those of all contexts.
    void close_deferred(const cuda::Context* context) noexcept;

    uint64_t deferred_bytes_on(const cuda::Uuid& gpu) { return table_.deferred_on(gpu).bytes; }

    // See DeferredClose.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack);

    [[nodiscard]] bool has(const PackedRkey& key) { return table_.has(key); }

    // The generations of an exporter's ranges, or null if they have not been fetched.
    std::shared_ptr<const Generations> generations_of(const channel::Identity& exporter) noexcept;
    // The same for the owner of a standing key, who is asked if need be. Throws if that fails.
    std::shared_ptr<const Generations> fetch_generations(channel::Channel& channel,
                                                         const PackedRkey& key);

    // For the requests of one import.
    ExporterClient client_for(channel::Channel& channel, const PackedRkey& key) const
    {
        return {channel, key, is_importing_stopped_};
    }

    [[nodiscard]] bool maps_legacy_memory_of(const channel::Identity& exporter)
    {
        return table_.has_legacy_region_of(exporter);
    }

    // An import of many chunks takes seconds. This ends it, and any later one.
    void stop_importing() { is_importing_stopped_ = true; }

    // Keeps the threads out of the driver, which is about to shut down.
    void prepare_exit();

    // Closes everything, which may wait for the program's kernels. Keys may live on, but fail.
    void shut_down() noexcept;

private:
    friend class PeerInUse;

    void close_all(const std::vector<RegionPtr>& regions) noexcept;
    void import(Binding& binding, const PackedRkey& key, const cuda::Context& context,
                ExporterClient& exporter, RegionTable::PendingImport& pending);
    void displace_stale(const PackedRkey& key, const std::vector<Chunk>& chunks,
                        const cuda::Context& context);
    void close_evicted(const cuda::Context& context) noexcept;

    // Follows each change of the table.
    void pass_on_news() noexcept;

    const channel::Identity self_;
    const Duration timeout_;
    const bool has_own_limits_;
    const bool keeps_unused_;
    std::atomic<bool> is_importing_stopped_{false};
    SpinLock generations_lock_{LockRank::peer_generations};
    std::map<channel::Identity, std::shared_ptr<const Generations>>
        generations_ IPCX_GUARDED_BY(generations_lock_);
    ImportFailures failures_;
    Pools pools_;
    Reservations reservations_;
    RegionTable table_;
    DeferredClose deferred_close_;
    Reclaimer reclaimer_;
};

// Counts an endpoint to a peer. When the last one goes, its destructor closes the peer's mappings.
// It keeps the proxy's slots, and the mappings into which the program has a pointer. Closing waits
// for the program's kernels, as destroying an endpoint of the built-in does. No later moment is
// sure to be safe, and a peer that restarts needs its memory back.
class PeerInUse {
public:
    PeerInUse(Cache& cache, const channel::Identity& peer);
    PeerInUse(const PeerInUse&) = delete;
    PeerInUse& operator=(const PeerInUse&) = delete;
    ~PeerInUse();

private:
    Cache& cache_;
    const channel::Identity peer_;
};

} // namespace ipcx::importer
