// The owner's record of who maps which of its allocations, and the notices that it sends them.
#pragma once

#include "cuda/allocation.h"
#include "memory/key.h"
#include "peer/connection.h"
#include "util/recent.h"

#include <atomic>
#include <set>

namespace ipcx::memory {

// For any thread. A notice that cannot be made ends every importer's connection, and throws.
class Watchers {
public:
    using Importer = std::shared_ptr<peer::Connection>;
    using PoolHandle = std::shared_ptr<const cuda::Shareable>;

    // No notice waits longer than this for the importers.
    explicit Watchers(Duration timeout) : timeout_(timeout) {}

    void welcome(const Importer& importer);
    void forget(const peer::Connection& importer);

    // Comes before the item can be watched. Whatever else was recorded there has been freed unseen.
    void record(const Item& item, Kind kind, const cuda::Uuid& gpu);
    [[nodiscard]] bool has(const Item& item);

    // Returns false if the item has been freed. `is_allocated` is the driver's word on that.
    bool add(const Importer& importer, const Item& item, bool is_allocated);
    void remove(const Importer& importer, const Item& item);

    // The item's free waits in a stream, but the driver may know it no longer. Until that free is
    // announced, importers can still watch the item and get its pool.
    void keep_until_announced(const cuda::Allocation& allocation);
    PoolHandle kept_pool_of(const Item& item);

    // The first makes no driver call. The second is for the chunks that are no longer mapped.
    void announce_free(const Item& item, bool may_wait);
    void announce_unmap(Span span);

    // Makes the keys of one registration fail from now on.
    void announce_void(uint64_t registration);

    // Asks the importers that map freed memory of that GPU to close it.
    std::vector<peer::Reply> announce_out_of_memory(const cuda::Uuid& gpu);

    static void wait_for(std::vector<peer::Reply>& replies, Time deadline);

private:
    struct Watched {
        Item item;
        Kind kind;
        cuda::Uuid gpu;
        std::map<Importer, unsigned> importers{}; // With the number of their watches.
        bool is_kept = false;
        PoolHandle pool{};
    };
    using Table = std::map<uint64_t, Watched>;

    template <typename Step>
    void or_refuse_importers(Step step);
    template <typename Predicate>
    void announce(Span span, bool may_wait, Predicate is_freed);

    // These need `mutex_`.
    Watched* find(const Item& item);
    Table::iterator first_overlapping(Span span);
    Table::iterator erase_if_unwatched(Table& table, Table::iterator entry);

    const Duration timeout_;
    std::atomic<bool> has_any_{false}; // Spares other frees the lock.

    std::mutex mutex_;
    Table allocated_; // By address; entries do not overlap.
    Table freed_;     // Legacy memory that importers have yet to close, by id.
    std::map<cuda::Uuid, uint64_t> freed_bytes_;
    std::map<CUmemoryPool, std::weak_ptr<const cuda::Shareable>> kept_pools_;
    std::set<Importer> importers_;
    Recent<uint64_t, 1024> voided_;
};

} // namespace ipcx::memory
