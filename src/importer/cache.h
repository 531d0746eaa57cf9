// The mapping cache: imports what a key names, and acts on the exporters' notices.
#pragma once

#include "importer/import_failures.h"
#include "importer/mapping/vmm.h"
#include "importer/reclaimer.h"

namespace ipcx::importer {

// Owns all that this process has imported. It is shared by all workers and by every unpacked key,
// which may outlive UCX. For any thread.
class Cache : public std::enable_shared_from_this<Cache> {
public:
    // `timeout` limits each wait for a peer or for another thread.
    Cache(const Settings& settings, Duration timeout);

    // Binds to a region that has the key's memory mapped for `context`, importing it if need be.
    // Throws if it cannot be shared. If the memory or its exporter is gone, the binding fails.
    void bind(Binding& binding, const PackedRkey& key, const cuda::Context& context,
              channel::Channel& channel, Fallbacks& fallbacks);
    void unbind(Binding& binding, bool has_lent_pointer) noexcept;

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

    // See DeferredClose.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack);

    // Keeps the threads out of the driver, which is about to shut down.
    void prepare_exit();

    // Closes everything, in the background where that takes long. Keys may live on, but fail.
    void shut_down() noexcept;

private:
    void import(Binding& binding, const PackedRkey& key, const cuda::Context& context,
                ExporterClient& exporter, RegionTable::PendingImport& pending);
    void displace_stale(const PackedRkey& key, const std::vector<Chunk>& chunks,
                        const cuda::Context& context);
    void close_evicted(const cuda::Context& context) noexcept;

    // Follows each change of the table.
    void pass_on_news() noexcept;

    const Duration timeout_;
    const Duration longest_close_;
    const bool has_own_limits_;
    const bool keeps_unused_;
    ImportFailures failures_;
    Pools pools_;
    Reservations reservations_;
    RegionTable table_;
    DeferredClose deferred_close_;
    Reclaimer reclaimer_;
};

} // namespace ipcx::importer
