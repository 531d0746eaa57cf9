// Closing a legacy mapping waits for every running kernel and stalls launches meanwhile, which
// would deadlock a program whose kernel waits on a transfer. So the table defers it, and this
// decides when to close all the same:
// - at once, if an allocation would otherwise be refused, since that job would fail for certain;
// - with the default threshold also if the GPU is short of memory that nobody has asked for yet,
//   and NVML shows that this process runs no kernel.
#pragma once

#include "cuda/nvml.h"
#include "importer/region_table.h"

namespace ipcx::importer {

// Owns what is known of each GPU's need for memory. For any thread; throws std::bad_alloc.
class DeferredClose {
public:
    DeferredClose(const CacheSettings& settings, RegionTable& table);

    // All importers together still map so many bytes of that GPU that the exporter has freed.
    // Returns whether `poll` has to begin.
    bool note_freed(const cuda::Uuid& gpu, const channel::Identity& exporter, uint64_t bytes);
    void forget(const channel::Identity& exporter) noexcept;

    // An allocation on that GPU has been refused. Returns whether any of its memory is to be closed
    // for that; `ack` is then held until it is.
    bool on_out_of_memory(const cuda::Uuid& gpu, const Ack& ack);

    // After deferred regions were closed by other means.
    void forget_closed() noexcept;

    // Makes regions due where that is needed and safe. Returns when to call again.
    Time poll();

private:
    struct Need {
        std::map<channel::Identity, uint64_t> freed_bytes; // By exporter.
        std::optional<cuda::nvml::WallTime> short_since;

        [[nodiscard]] uint64_t all_freed_bytes() const;
    };

    // Returns the time until the GPU should be looked at again, if it should.
    std::optional<Duration> look_at(const cuda::Uuid& gpu) IPCX_REQUIRES(mutex_);

    const bool is_enabled_; // Whether it asks NVML.
    const bool rescues_allocations_;
    RegionTable& table_;

    Mutex mutex_{LockRank::deferred_close};
    std::map<cuda::Uuid, Need> needs_ IPCX_GUARDED_BY(mutex_);
    Time next_poll_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::importer
