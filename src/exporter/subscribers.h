// The exporter's record of who maps which of its allocations, and the notices that it sends them.
#pragma once

#include "channel/connection.h"
#include "cuda/allocation.h"
#include "rkey/packed_rkey.h"
#include "util/mutex.h"
#include "util/recent.h"

#include <atomic>
#include <set>

namespace ipcx::exporter {

// Holds each importer's connection. For any thread. If a notice cannot be made, it ends every such
// connection and throws; the importers then know that they will hear of no more frees.
class Subscribers {
public:
    using Importer = std::shared_ptr<channel::Connection>;
    using PoolHandle = std::shared_ptr<const cuda::Shareable>;

    // No notice waits longer than this for the importers.
    explicit Subscribers(Duration timeout) : timeout_(timeout) {}

    void add_importer(const Importer& importer);
    void forget(const channel::Connection& importer);

    // Comes before anyone can subscribe to the chunk. Whatever else was recorded there has been
    // freed unseen.
    void record(const Chunk& chunk, HandleType handle_type, const cuda::Uuid& gpu);
    [[nodiscard]] bool has(const Chunk& chunk);

    // Returns false if the chunk has been freed. `is_allocated` is the driver's word on that.
    bool add(const Importer& importer, const Chunk& chunk, bool is_allocated);
    void remove(const Importer& importer, const Chunk& chunk);

    // The chunk's free waits in a stream, but the driver may know it no longer. Until that free is
    // announced, importers can still subscribe to the chunk and get its pool.
    void keep_until_announced(const cuda::Allocation& allocation);
    PoolHandle kept_pool_of(const Chunk& chunk);

    // The first makes no driver call. The second is for the chunks that are no longer mapped.
    void announce_free(const Chunk& chunk, bool may_wait);
    void announce_unmap(Span span);

    // False while no importer is connected, or nothing is recorded.
    [[nodiscard]] bool may_have_any();
    // At most so many of the recorded chunks, in the order of their addresses.
    std::vector<Chunk> list(uint64_t from_address, size_t limit);
    // Announces the chunk's free if the driver confirms it, and no stream is going to.
    void announce_unreported_free(const Chunk& chunk);

    // Makes the keys of one memh fail from now on.
    void announce_invalidation(uint64_t memh);

    // How much of that GPU's memory this process has freed and importers still map.
    [[nodiscard]] uint64_t freed_bytes_on(const cuda::Uuid& gpu);

    // Asks the importers that map freed memory of that GPU to close it.
    std::vector<channel::Reply> announce_out_of_memory(const cuda::Uuid& gpu);

    static void wait_for(std::vector<channel::Reply>& replies, Time deadline);

private:
    struct Subscribed {
        Chunk chunk;
        HandleType handle_type;
        cuda::Uuid gpu;
        std::map<Importer, unsigned> importers{}; // With the number of their subscriptions.
        bool is_kept = false;
        PoolHandle pool{};
    };
    using Table = std::map<uint64_t, Subscribed>;

    template <typename Step>
    void or_refuse_importers(Step step);
    template <typename Predicate>
    void announce(Span span, bool may_wait, Predicate is_freed);

    Subscribed* find(const Chunk& chunk) IPCX_REQUIRES(mutex_);
    Table::iterator first_overlapping(Span span) IPCX_REQUIRES(mutex_);
    Table::iterator erase_if_unsubscribed(Table& table, Table::iterator entry)
        IPCX_REQUIRES(mutex_);

    const Duration timeout_;
    std::atomic<bool> has_any_{false}; // Spares other frees the lock.

    Mutex mutex_{LockRank::subscribers};
    Table allocated_ IPCX_GUARDED_BY(mutex_); // By address; entries do not overlap.
    Table freed_ IPCX_GUARDED_BY(mutex_); // Legacy memory that importers have yet to close, by id.
    std::map<cuda::Uuid, uint64_t> freed_bytes_ IPCX_GUARDED_BY(mutex_);
    std::map<CUmemoryPool, std::weak_ptr<const cuda::Shareable>>
        kept_pools_ IPCX_GUARDED_BY(mutex_);
    std::set<Importer> importers_ IPCX_GUARDED_BY(mutex_);
    Recent<uint64_t, 1024> invalidated_ IPCX_GUARDED_BY(mutex_);
};

} // namespace ipcx::exporter
