// The mapping cache. It imports the memory that a key names, keeps the mapping for later keys, and
// acts on the exporters' notices. importer.h defines the words that this folder uses.
#pragma once

#include "importer/import_failures.h"
#include "importer/mapping/vmm.h"
#include "importer/reclaimer.h"
#include "importer/unpacked_rkey.h"

namespace ipcx::importer {

// Spares later keys for the same memory the cost of an import, and closes a mapping when its
// exporter frees the memory.
//
// The cache owns everything that this process has imported. All workers share it, and so does every
// unpacked key, because a key may outlive UCX. Any thread may call the members.
class Cache {
public:
    // `timeout` limits each wait for a peer or for another thread.
    Cache(const CacheSettings& settings, const channel::Identity& self, Duration timeout);

    // Links `binding` to a region that has the key's memory mapped for `context`, and imports the
    // memory if no region has it. Throws if the memory cannot be shared. If the memory or its
    // exporter is gone, nothing is thrown and the binding's status says so. If the cache leaves the
    // import to the key's first use, which `time` has to allow, the binding's status is
    // Status::unmapped.
    void bind(Binding& binding, const PackedRkey& key, const cuda::Context& context,
              channel::Channel& channel, Fallbacks& fallbacks, ImportTime time);

    // Binds a key that needs no mapping, so that the key can be invalidated like any other.
    void bind_unmapped(Binding& binding) noexcept { table_.bind_unmapped(binding); }

    // Ends a binding. `has_lent_pointer` says that the key has given the program a pointer into the
    // region. The program must not use that pointer after this call.
    void unbind(Binding& binding, bool has_lent_pointer) noexcept;

    // Makes the keys fail that this process has both packed and unpacked for one registration.
    // Waits up to the time limit for the copies that are in flight.
    void invalidate_own(uint64_t memh_id) noexcept;

    // Acts on a notice from an exporter. Only the channel's reader calls this. It throws
    // std::bad_alloc if memory runs out.
    void on_notice(const std::shared_ptr<channel::Connection>& exporter,
                   const channel::Message& notice);

    // Invalidates all regions of an exporter that has ended. Only the channel's reader calls this.
    void on_exporter_ended(const channel::Identity& exporter) noexcept;

    // Handles an exporter that lives on, but has forgotten what this process maps and so reports no
    // more frees. Each of its regions is invalidated once no key uses that region. Only the
    // channel's reader calls this.
    void on_connection_lost(const channel::Identity& exporter) noexcept;

    // Returns whether `close_deferred` may have anything to close. It takes no lock.
    [[nodiscard]] bool has_deferred() const { return table_.has_deferred_or_surplus(); }

    // Closes the legacy regions that are open only in `context`, and are either deferred (see
    // close_queues.h) or in RegionState::surplus. Closing them waits for the context's kernels, so
    // this call is for a thread that waits for those kernels anyway. A null `context` stands for
    // all contexts.
    void close_deferred(const cuda::Context* context) noexcept;

    // Returns the total size of one GPU's legacy regions that are invalid but not yet closed.
    uint64_t freed_bytes_on(const cuda::Uuid& gpu) { return table_.freed_bytes_on(gpu); }

    // Has the deferred regions of a GPU closed, because an allocation on that GPU has been refused.
    // Returns whether any region is going to be closed; `ack` is then held until all of them are.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack);

    // Returns whether the key's memory is mapped already.
    [[nodiscard]] bool has(const PackedRkey& key) { return table_.has(key); }

    // Returns the generations of an exporter's ranges, or null if they have not been fetched.
    std::shared_ptr<const Generations> generations_of(const channel::Identity& exporter) noexcept;

    // Returns the generations of the exporter of a standing key, and asks the exporter for them if
    // they have not been fetched. Throws if that request fails.
    std::shared_ptr<const Generations> fetch_generations(channel::Channel& channel,
                                                         const PackedRkey& key);

    // Makes the client through which one import sends its requests to the key's exporter.
    ExporterClient client_for(channel::Channel& channel, const PackedRkey& key) const
    {
        return {channel, key, is_importing_stopped_};
    }

    // Returns whether any legacy memory of the exporter is mapped, even if it waits to be closed.
    [[nodiscard]] bool maps_legacy_memory_of(const channel::Identity& exporter)
    {
        return table_.has_legacy_region_of(exporter);
    }

    // Makes every further request of an ExporterClient fail. That ends an import of many chunks,
    // which can take seconds, and any later import that needs such a request.
    void stop_importing() { is_importing_stopped_ = true; }

    // Keeps the Reclaimer's tasks out of the driver, which is about to shut down.
    void prepare_exit();

    // Closes every mapping, which may wait for the program's kernels. Unpacked keys may live on,
    // but their transfers fail.
    void shut_down() noexcept;

private:
    friend class PeerInUse;

    void close_all(const std::vector<RegionPtr>& regions) noexcept;
    void import(Binding& binding, const PackedRkey& key, const cuda::Context& context,
                ExporterClient& exporter, RegionTable::PendingImport& pending);
    void displace_stale(const PackedRkey& key, const std::vector<Chunk>& chunks,
                        const cuda::Context& context);
    void close_evicted(const cuda::Context& context) noexcept;

    // Wakes the Reclaimer if the table has new work for it. A call follows each change of the
    // table.
    void pass_on_news() noexcept;

    const channel::Identity self_;
    const Duration timeout_;
    // True if the user has set a limit on the number or the size of the regions.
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

// Closes a peer's mappings when the last endpoint to that peer is destroyed. Each endpoint has one
// such object. The proxy's slots stay mapped, and so do the regions into which the program has a
// pointer.
//
// Closing waits for the program's kernels, as destroying an endpoint of UCX's built-in cuda_ipc
// does. No later moment is sure to be safe, and a peer that restarts needs its memory back.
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
